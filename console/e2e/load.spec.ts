import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, expectAccessible, type Page, screenshots, test } from "./harness";

const button = (page: Page, name: string) => page.getByRole("button", { name, exact: true }).last().click();
const field = (page: Page, label: string) => page.getByLabel(label, { exact: true });

async function check(page: Page, name: string): Promise<void> {
  await expectAccessible(page);
  await screenshots(page, name);
}

async function choose(page: Page, text: string): Promise<void> {
  const chooser = page.waitForEvent("filechooser");
  await page.getByRole("button", { name: "Choose a file" }).press("Enter");
  await (await chooser).setFiles({ name: "Orders.csv", mimeType: "text/csv", buffer: Buffer.from(text) });
}

test("a user who may create tables adjusts a file, loads it, and sees its bad rows", async ({
  lake,
  pageOf,
}) => {
  await lake.sql("CREATE DATABASE shop; CREATE USER ana; GRANT CREATE ON DATABASE shop TO ana");
  const page = await pageOf("ana");
  const orders = "order id,day,total,note,unused\n1,2025-01-31,9.50,a,\n2,2025-02-01,12.505,b,\n";
  await page.goto(`${lake.url}/load`);
  await check(page, "load-drop");
  await choose(page, orders);
  await field(page, "Name of order id").fill("id");
  await field(page, "Load note").uncheck();

  await page.reload();
  await choose(page, orders);
  await expect(field(page, "Name of order id")).toHaveValue("id");
  await field(page, "Type of total").selectOption("DECIMAL(10,2)");
  await field(page, "Primary key (optional)").selectOption("order id");
  await field(page, "Partition by (optional)").selectOption("day");
  await expect(page.getByText("1 bad")).toBeVisible();
  await check(page, "load-adjust");
  await button(page, "Create the table and load");
  await expect(page.getByRole("alert")).toContainText("line 3, column total");
  await button(page, "Load, and set bad rows aside");
  await expect(page.getByRole("row", { name: /line 3/ })).toContainText("12.505");
  await check(page, "load-done");
  expect(await lake.sql("SELECT * FROM shop.orders")).toEqual([
    { id: 1, day: "2025-01-31", total: 9.5, unused: null },
  ]);
  expect(await lake.value("SHOW CREATE TABLE shop.orders")).toMatch(
    /DECIMAL\(10,2\).*KEY \(id\).*months\(day\)/s,
  );

  await choose(page, "id,day,total\n7,2025-03-01,1\n");
  await field(page, "Its present rows").selectOption("overwrite");
  await button(page, "Load into the table");
  await button(page, "Replace the rows");
  await page.getByRole("link", { name: "Open the table" }).click();
  await expect(page.getByRole("heading", { name: "orders", level: 1 })).toBeVisible();
  expect(await lake.sql("SELECT id FROM shop.orders")).toEqual([{ id: 7 }]);
});

test("a renamed column of a Parquet file is not rounded to fit its table", async ({ page, lake }) => {
  const file = join(lake.folder, "fares.parquet");
  await lake.sql(`CREATE TABLE fares (fare DECIMAL(10,2));
    COPY (SELECT * FROM (VALUES (1.500), (12.505), (NULL)) t(amount)) TO '${file}'`);
  await page.goto("/load");
  await page.locator("input[type=file]").setInputFiles(file);
  await field(page, "Name of amount").fill("fare");
  await page.getByRole("checkbox", { name: /^Set bad rows aside/ }).check();
  await button(page, "Load into the table");
  await expect(page.getByText("amount: 12.505 does not fit DECIMAL(10,2) exactly")).toBeVisible();
  expect(await lake.sql("SELECT fare FROM fares ORDER BY fare")).toEqual([{ fare: null }, { fare: 1.5 }]);
});

test("a catalog is tested and attached, and its secrets are neither shown nor kept", async ({
  page,
  lake,
}) => {
  await lake.sql("CREATE DATABASE shop; CREATE TABLE shop.orders AS SELECT 1 AS id");
  await page.goto("/load/catalog?type=rest");
  await field(page, "Name").fill("twin");
  await field(page, "Address").fill(`${lake.url}/iceberg`);
  await field(page, "Bearer token").fill(lake.token);
  await button(page, "Test the connection");
  await expect(page.getByText("It works")).toBeVisible();
  await check(page, "load-catalog");
  expect(await page.locator("pre").innerText()).toContain("'token' = '********'");
  expect(JSON.stringify(await page.context().storageState())).not.toContain(lake.token);
  expect(await lake.value("SELECT count(*) FROM system.catalogs")).toBe(1);
  expect(await lake.value("SELECT count(*) FROM system.audit WHERE contains(sql, $1)", [lake.token])).toBe(0);

  await button(page, "Attach the catalog");
  await page.getByRole("link", { name: "shop", exact: true }).click();
  await page.getByRole("link", { name: "orders", exact: true }).click();
  await expect(page).toHaveURL(/twin\.shop\/orders/);
  await expect(page.getByRole("row", { name: /^id INT/ })).toBeVisible();
});

test("a pipe is tested, created, watched, paused, run and dropped", async ({ page, lake }) => {
  const folder = join(lake.folder, "in");
  mkdirSync(folder);
  writeFileSync(join(folder, "1.csv"), "id\n1\nnone\n");
  await lake.sql("CREATE TABLE t (id INT)");
  await page.goto("/load/pipe");
  await field(page, "Name").fill("orders in");
  await field(page, "Folder or pattern").fill(`${folder}/`);
  await field(page, "Table").fill("default.t");
  await page.getByText("More options").click();
  await field(page, "Options").fill("settle = 0s");
  await button(page, "Test the connection");
  await expect(page.getByText(/holds 1 file/)).toBeVisible();
  await check(page, "load-pipe");
  expect(await lake.sql("SELECT name FROM system.tables")).toEqual([{ name: "t" }]);

  await button(page, "Create the pipe");
  await button(page, "Catch up now");
  await expect(page.getByRole("row", { name: /1\.csv/ })).toBeVisible();
  await check(page, "pipe");
  await page.getByRole("link", { name: "Rejects", exact: true }).click();
  await expect(page.getByRole("row", { name: /line 3/ })).toContainText("none");
  await button(page, "Pause");
  await expect.poll(() => lake.value("SELECT state FROM system.pipes")).toBe("paused");

  await page.goto("/pipes");
  await button(page, "Resume orders in");
  await expect.poll(() => lake.value("SELECT state FROM system.pipes")).not.toBe("paused");
  await check(page, "pipes");
  await page.getByRole("link", { name: "orders in" }).click();
  await button(page, "More");
  await page.getByRole("menuitem", { name: "Drop the pipe" }).click();
  await button(page, "Drop the pipe");
  await expect(page.getByText("No pipes yet")).toBeVisible();
  expect(await lake.sql("SELECT * FROM t")).toEqual([{ id: 1 }]);
});
