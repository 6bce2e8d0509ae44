import { expect, expectAccessible, test } from "./harness";
import { button, dialog, fill, row, submit } from "./harness/forms";

test("an administrator cancels another's query, and maintains a table", async ({ page, lake, pageOf }) => {
  await lake.sql(`CREATE USER ana; CREATE TABLE \`a b\` (n INT) TBLPROPERTIES ('maintenance.min-input-files' = '2');
    INSERT INTO \`a b\` VALUES (1); INSERT INTO \`a b\` VALUES (2)`);
  const token = await lake.tokenFor("ana");
  await page.goto("/cluster/workers");
  await expect(page.getByText("this server runs every statement itself")).toBeVisible();
  await expect(page.getByText(/^vatn \d/)).toBeVisible();
  await expectAccessible(page);

  const endless = lake
    .sql("SET threads = 1; SELECT max(id % 7) FROM range(1000000000000000)", [], token)
    .catch(String);
  await page.getByRole("link", { name: "Queries" }).click();
  await button(row(page, "Running now", "max(id % 7)"), "Cancel query").click();
  await submit(page, "Cancel query");
  expect(await endless).toMatch(/cancelled|terminated/);
  await expect(row(page, "Recent", "max(id % 7)")).toContainText("Cancelled");
  await expect(row(page, "Recent", "system.queries")).toHaveCount(0);
  await expectAccessible(page);

  await page.getByRole("link", { name: "Maintenance" }).click();
  await button(page, "Run maintenance").click();
  await fill(page, { Table: "default.`a b`" });
  await submit(page, "Run");
  await expect(row(page, "Maintenance runs", "Compact data files")).toContainText("Files in 2 · Files out 1");

  const ana = await pageOf("ana");
  await ana.goto("/cluster");
  await expect(row(ana, "Recent", "max(id % 7)")).toBeVisible();
  await expect(row(ana, "Recent", "CREATE")).toHaveCount(0);
  await ana.getByRole("link", { name: "Cache" }).click();
  await expect(ana.getByText("Only administrators see")).toBeVisible();
});

test.describe(() => {
  test.use({
    serveFlags: ["--cluster-listen", "127.0.0.1:0", "--autoscale", "processes", "--worker-flag=--slots=1"],
  });

  test("a new scaling rule brings a worker, with a cache of its own", async ({ page }) => {
    await page.goto("/cluster/scaling");
    await button(page, "New rule").click();
    await fill(page, { Name: "always", Workers: "1" });
    await expect(dialog(page).locator("pre")).toHaveText("CREATE SCALING RULE always KEEP 1 WORKERS");
    await submit(page, "Create");
    await expect(async () => {
      await page.goto("/cluster/workers");
      await expect(row(page, "Workers", "local-1")).toContainText("0 / 1", { timeout: 3000 });
    }).toPass();
    await page.getByRole("link", { name: "Scaling" }).click();
    await expect(row(page, "Events", "always")).toContainText("0 → 1");
    await page.getByRole("link", { name: "Cache" }).click();
    await expect(row(page, "Caches", "local-1")).toBeVisible();
    await expectAccessible(page);
  });
});
