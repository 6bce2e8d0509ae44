import { appendFileSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, expectAccessible, type Page, screenshots, test } from "./harness";

const tab = (page: Page, name: string) =>
  page.getByRole("navigation").getByRole("link", { name, exact: true }).last().click();
const button = (page: Page, name: string) => page.getByRole("button", { name, exact: true }).last().click();

async function check(page: Page, name: string): Promise<void> {
  await expectAccessible(page);
  await screenshots(page, name);
}

test("a table is found, described, compared, rolled back and mended", async ({ page, lake }) => {
  // Or the server would mend the table before the page can.
  await lake.stop();
  const patient = "\n[maintenance]\nquiet_seconds = 3600\nmax_wait_seconds = 3600\n";
  appendFileSync(join(lake.folder, "lake", "vatn.toml"), patient);
  await lake.start();
  await lake.sql(`CREATE DATABASE shop;
    CREATE TABLE shop.orders (id INT PRIMARY KEY, day DATE, buyer STRUCT<phone: STRING COMMENT 'How to reach them'>)
      PARTITIONED BY (months(day)) TBLPROPERTIES ('maintenance.min-input-files' = '2');
    INSERT INTO shop.orders VALUES (1, DATE '2025-01-01', named_struct('phone', '555'));
    INSERT INTO shop.orders (id, day) VALUES (2, DATE '2025-01-02');
    ALTER TABLE shop.orders ADD COLUMN tip INT;
    INSERT INTO shop.orders (id, day, tip) VALUES (2, DATE '2025-01-02', 5), (3, DATE '2025-02-01', 1);
    ALTER TABLE shop.orders ALTER COLUMN buyer.phone SET CLASSIFICATION L3 MASK WITH mask_phone;
    CREATE VIEW shop.totals AS SELECT count(*) AS n FROM shop.orders`);

  await page.goto("/catalog");
  await page.getByRole("searchbox", { name: /^Search names/ }).fill("reach");
  await expect(page.getByText("Column buyer.phone")).toBeVisible();
  await check(page, "catalog-search");
  await page.getByRole("link", { name: "shop.orders" }).click();
  await expect(page.getByRole("row", { name: /phone/ })).toContainText("L3 · mask_phone");

  await button(page, "Describe buyer.phone");
  await page.getByLabel("Description", { exact: true }).fill("It's private");
  await button(page, "Add a tag");
  await page.getByLabel("Tag", { exact: true }).fill("pii");
  await button(page, "Save");
  await expect(page.getByRole("row", { name: /phone/ })).toContainText("It's privatepii");
  expect(await lake.sql("SELECT column_name, tag FROM system.tags")).toEqual([
    { column_name: "buyer.phone", tag: "pii" },
  ]);
  await check(page, "catalog-schema");

  await tab(page, "Sample");
  await expect(page.getByText("2025-02-01")).toBeVisible();
  await tab(page, "Profile");
  await expect(page.getByRole("row", { name: /tip/ })).toContainText("66.6%");
  await tab(page, "Files");
  await expect(page.getByRole("row", { name: /2025-02 1 1 0/ })).toBeVisible();

  await tab(page, "History");
  for (const change of ["+ tip INT", "1 added", "1 updated"])
    await expect(page.getByText(change)).toBeVisible();
  await check(page, "catalog-history");
  await page
    .getByRole("list", { name: /Snapshots/ })
    .getByRole("link")
    .nth(1)
    .click();
  await button(page, "Roll back to this");
  await page.getByRole("dialog").getByRole("button", { name: "Roll back to this" }).click();
  await expect(page.getByText("Off the line")).toBeVisible();
  expect(await lake.value("SELECT count(*) FROM shop.orders")).toBe(2);

  await tab(page, "Health");
  await check(page, "catalog-health");
  await button(page, "Run it now");
  await expect(page.getByText("No maintenance is due.")).toBeVisible();
  expect(await lake.value("SELECT count(*) FROM shop.orders.files")).toBe(1);
  await button(page, "Compact");
  await expect(page.getByText("There was nothing to compact")).toBeVisible();

  await page.getByRole("tree").press("ArrowDown");
  await page.getByRole("tree").press("Enter");
  await tab(page, "Details");
  await expect(page.getByText("AS SELECT count(*) AS n")).toBeVisible();
});

test("odd names stay text, and one who may not read a table can ask", async ({ lake, pageOf }) => {
  const name = "<img src=x onerror=alert(1)> 'a`b\"/50%.";
  const table = `\`a.b c\`.\`${name.replace("`", "``")}\``;
  await lake.sql(`CREATE DATABASE \`a.b c\`; CREATE TABLE ${table} AS SELECT 1 AS \`<b>\`, 'hidden' AS note;
    CREATE USER ana; GRANT INSERT ON ${table} TO ana`);
  const page = await pageOf("ana");
  await page.goto(`${lake.url}/catalog`);
  await page.getByRole("link", { name }).click();
  await page.reload();
  await expect(page.getByRole("heading", { name, level: 1 })).toBeVisible();
  await tab(page, "Sample");
  await expect(page.getByText("You may not read this table")).toBeVisible();
  await check(page, "catalog-locked");
  await button(page, "Request access");
  await page.getByRole("dialog").getByRole("textbox").last().fill("For a report");
  await page.getByRole("dialog").locator("[type=submit]").click();
  await expect.poll(() => lake.value("SELECT requester FROM system.access_requests")).toBe("ana");

  await lake.sql(`GRANT SELECT (\`<b>\`) ON ${table} TO ana`);
  await page.reload();
  await expect(page.getByRole("columnheader", { name: "<b>" })).toBeVisible();
  await expect(page.getByText("hidden", { exact: true })).toHaveCount(0);
});

test("a volume's files are uploaded into a folder, downloaded and deleted", async ({ page, lake }) => {
  await lake.sql("CREATE VOLUME `my files`");
  const files = () => lake.sql("SELECT name FROM read_files('volume://default.`my files`')");
  await page.goto("/catalog/default");
  await page.getByRole("link", { name: "my files" }).click();
  await button(page, "New folder");
  await page.getByLabel("Name", { exact: true }).fill("2025 #1");
  await button(page, "Create");
  await expect(page).toHaveURL(/folder=/);
  const file = { name: "a?%.csv", mimeType: "text/csv", buffer: Buffer.from("id\n1\n") };
  await page.locator("input[type=file]").setInputFiles(file);
  const saved = page.waitForEvent("download");
  await button(page, "Download a?%.csv");
  expect(readFileSync(await (await saved).path(), "utf8")).toBe("id\n1\n");
  expect(await files()).toEqual([{ name: "a?%.csv" }]);
  await check(page, "catalog-volume");

  await page.getByRole("link", { name: "default.my files" }).click();
  await button(page, "Delete 2025 #1");
  await page.getByRole("dialog").getByRole("textbox").fill("2025 #1");
  await button(page, "Delete");
  await expect(page.getByText("No files here")).toBeVisible();
});
