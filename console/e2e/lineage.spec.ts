import { expect, expectAccessible, type Page, screenshots, test } from "./harness";

const ODD = "a.`b` <img src=x onerror=alert(1)>";
const node = (page: Page, name: string) =>
  page.locator(".react-flow__node").filter({ has: page.getByText(name, { exact: true }) });
const listed = (page: Page, name: string) => page.getByRole("list", { name }).getByRole("listitem");

test("a table opens into columns, and each shows its impact and its sources", async ({ page, lake }) => {
  await page.goto("/lineage");
  await expect(page.getByText("No lineage yet")).toBeVisible();
  await lake.sql(`
    CREATE DATABASE shop;
    CREATE TABLE shop.orders AS SELECT 1 AS id, 'Oslo' AS city, 12 AS amount, true AS is_paid;
    CREATE TABLE shop.totals (city STRING, total BIGINT);
    CREATE JOB nightly AS INSERT INTO shop.totals SELECT city, sum(amount) FROM shop.orders WHERE is_paid GROUP BY city;
    RUN JOB nightly;
    CREATE TABLE shop.\`${ODD.replaceAll("`", "``")}\` AS SELECT total * 100 AS cents FROM shop.totals;
    CREATE VIEW shop.ids AS SELECT id FROM shop.orders`);
  await page.reload();
  await expectAccessible(page);
  await page.getByRole("table").getByRole("link", { name: "shop.orders" }).click();
  await expect(listed(page, "Impact")).toHaveCount(3);
  await expect(page.getByRole("application").getByRole("link", { name: "nightly" })).toHaveAttribute(
    "href",
    "/jobs/nightly",
  );

  await page.getByRole("button", { name: "Columns of orders" }).click();
  await node(page, "orders").getByRole("button", { name: "amount" }).click();
  await expect(listed(page, "Impact")).toContainText([/shop.totals.*total/, /onerror.*cents/]);
  await expect(listed(page, "Impact")).toHaveCount(2);
  await expect(page.locator("[data-reached] span")).toHaveText(["amount", "total", "cents"]);
  await expectAccessible(page);
  await node(page, "orders").getByRole("button", { name: "is_paid" }).click();
  await page.reload();
  await expect(listed(page, "Impact").first()).toContainText("Its rows, and so all columns");
  await screenshots(page, "lineage-rows");

  await node(page, "totals").press("ArrowRight");
  await page.keyboard.press("Enter");
  await expect(page.getByRole("heading", { level: 2 })).toHaveText(ODD);
  await page.keyboard.press("Enter");
  await expect(page.getByRole("heading", { level: 1 })).toHaveText(`shop.${ODD}`);
  await page.getByRole("radio", { name: "Sources" }).check();
  await expect(listed(page, "Sources")).toContainText(["shop.totals", "shop.orders"]);
  await page.getByLabel("Steps upstream").selectOption("1");
  await expect(page.locator(".react-flow__node")).toHaveCount(2);
  await expect(node(page, "totals")).toContainText("+1 in");
});

test("hundreds of dependants are listed, and drawn a few at a time", async ({ page, lake }) => {
  const consumers = Array.from({ length: 300 }, (_, n) => `CREATE LINEAGE FROM hub TO 'Report ${n}'`);
  await lake.sql(`CREATE TABLE hub (id INT); BEGIN; ${consumers.join(";")}; COMMIT`);
  await page.goto("/lineage?table=default.hub");
  await expect(page.getByText("A change would reach 300 dependants")).toBeVisible();
  await node(page, "290 more").click();
  await expect(page.locator(".react-flow__node")).toHaveCount(32);
  await screenshots(page, "lineage-crowded");
  await page.getByRole("searchbox", { name: "Filter by name" }).fill("Report 299");
  await expect(listed(page, "Impact")).toHaveCount(1);
});
