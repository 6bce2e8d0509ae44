import type { Locator } from "@playwright/test";
import { canvasBody } from "../src/pages/studio/model/canvas";
import { sketch } from "../src/pages/studio/model/sketch";
import { expect, expectAccessible, screenshots, settled, test } from "./harness";
import { choose, drop, form, join, output, palette, run, saveAs, step } from "./harness/studio";

const HOSTILE = "<img src=x onerror=alert(1)>";
const TABLES = `
  CREATE DATABASE shop;
  CREATE TABLE shop.orders AS SELECT * FROM VALUES (1, 1, 10), (2, 1, 5), (3, 2, 7), (4, 2, -1) AS t (id, city_id, amount);
  CREATE TABLE shop.\`${HOSTILE}\` AS SELECT * FROM VALUES (1, 'Oslo'), (2, 'Wuhan') AS t (city_id, city)`;

async function write(editor: Locator, text: string): Promise<void> {
  await editor.press("ControlOrMeta+a");
  await editor.page().keyboard.insertText(text);
}

test("a job is built by dragging, run, and opened again in another browser", async ({
  page,
  lake,
  pageOf,
}) => {
  await lake.sql(TABLES);
  await page.goto("/studio");
  await page.getByRole("link", { name: "New canvas" }).click();
  await screenshots(page, "studio-blank");
  await drop(page, "shop.orders", 230, 70);
  await drop(page, `shop.${HOSTILE}`, 500, 160);
  await drop(page, "Filter", 230, 160);
  await join(page, "orders", "Filter");
  await choose(form(page), "Column", "amount");
  await choose(form(page), "Comparison", ">");
  await form(page).getByLabel("Value").fill("x");
  await expect(step(page, "Filter")).toContainText("“x” is not a number");
  await screenshots(page, "studio-error");
  await form(page).getByLabel("Value").fill("0");
  await expect(output(page)).toContainText("3 rows");

  await drop(page, "Join", 350, 260);
  await join(page, "Filter", "Join");
  await join(page, HOSTILE, "Join", 1);
  await expect(form(page).getByLabel("Right column").getByRole("option")).toHaveCount(3);
  await choose(form(page), "Left column", "city_id");
  await drop(page, "Aggregate", 350, 360);
  await join(page, "Join", "Aggregate");
  await form(page).getByRole("button", { name: "Add a group" }).click();
  await choose(form(page), "Column", "city");
  await choose(form(page), "Function", "Sum");
  await choose(form(page).getByRole("group", { name: "Measures 1" }), "Column", "amount");
  await drop(page, "Target", 350, 460);
  await join(page, "Aggregate", "Target");
  await form(page).getByLabel("Table", { exact: true }).fill("shop.totals");
  await expect(output(page).getByRole("grid")).toContainText("Wuhan");
  await expectAccessible(page);
  await screenshots(page, "studio-built");

  await page.reload();
  await page.getByRole("radio", { name: "SQL" }).check();
  await expect(output(page)).toContainText("CREATE OR REPLACE TABLE shop.totals");
  await screenshots(page, "studio-sql");
  expect(await lake.value("SELECT count(*) FROM system.tables WHERE name = 'totals'")).toBe(0);
  await page.getByRole("button", { name: "Save job" }).click();
  await saveAs(page, "city totals/%");
  await run(page);
  await screenshots(page, "studio-ran");
  expect(await lake.sql("SELECT * FROM shop.totals ORDER BY city")).toEqual([
    { city: "Oslo", sum_amount: 15 },
    { city: "Wuhan", sum_amount: 7 },
  ]);
  expect(await lake.sql("SELECT source_column, job FROM upstream('shop.totals', 'sum_amount')")).toEqual([
    { source_column: "amount", job: "city totals/%" },
  ]);

  await lake.sql("CREATE OR REPLACE JOB `city totals/%` AS SELECT 42");
  const other = await pageOf("admin");
  await other.goto("/studio");
  await expectAccessible(other);
  await other.getByRole("link", { name: "city totals/%" }).click();
  await expect(other.locator(".react-flow__edge")).toHaveCount(5);
  await expect(other.getByText("The job was changed by SQL")).toBeVisible();
  await other.getByRole("radio", { name: "On a schedule" }).check();
  await screenshots(other, "studio-changed");
  await other.getByLabel("Cron").fill("often");
  await other.getByRole("button", { name: "Save job" }).click();
  await other.getByRole("button", { name: "Replace" }).click();
  await expect(other.getByRole("alert")).toContainText("often");
  await other.getByLabel("Cron").fill("0 2 * * *");
  await other.getByRole("button", { name: "Save job" }).click();
  await expect(other.getByRole("dialog")).toContainText("SELECT 42");
  await other.getByRole("button", { name: "Replace" }).click();
  await expect(other.getByText("Saved as a job")).toBeVisible();
  expect(await lake.value("SELECT schedule FROM system.jobs")).toBe("0 2 * * *");
});

test("the keyboard builds a job from a template and from code, which a changed template leaves alone", async ({
  page,
  lake,
}) => {
  await lake.sql(TABLES);
  await page.goto("/studio/operators?open=new");
  const dialog = page.getByRole("dialog");
  await dialog.getByLabel("Name", { exact: true }).fill("Top rows");
  await expectAccessible(page);
  await screenshots(page, "studio-operator");
  await page.keyboard.press("Enter");
  await expect(page.getByRole("link", { name: "Top rows" })).toBeVisible();

  await page.goto("/studio/canvas");
  const add = async (name: string) => {
    await palette(page, name).press("Enter");
    await expect(form(page).getByLabel("Step name")).toHaveValue(name.replace("shop.", ""));
  };
  await add("shop.orders");
  await add("Top rows");
  await form(page).getByRole("checkbox", { name: "city_id" }).press("Space");
  await choose(form(page), "measure", "amount");
  await form(page).getByLabel("count").fill("1");
  await add("Python");
  await write(form(page).getByRole("textbox", { name: "Code" }), "return {'result': str(row['amount'] *)}");
  await expect(form(page)).toContainText("SyntaxError");
  await write(form(page).getByRole("textbox", { name: "Code" }), "return {'result': f\"<{row['amount']}>\"}");
  await settled(page);
  await page.getByRole("button", { name: "Run the preview" }).press("Enter");
  await expect(output(page).getByRole("grid")).toContainText("<10>");
  await screenshots(page, "studio-python");
  await add("Target");
  await form(page).getByLabel("Table", { exact: true }).fill("shop.best");

  await step(page, "Python").press("Delete");
  await expect(page.locator(".react-flow__node")).toHaveCount(3);
  await page.keyboard.press("ControlOrMeta+z");
  await expect(page.locator(".react-flow__node")).toHaveCount(4);
  await page.keyboard.press("ControlOrMeta+Shift+z");
  await expect(page.locator(".react-flow__node")).toHaveCount(3);
  await page.keyboard.press("ControlOrMeta+z");
  await page.getByLabel("From Python to Target").press("Delete");
  await step(page, "Target").press("Enter");
  await expect(form(page)).toContainText("Connect an input");
  await choose(form(page), "Input", "Python");
  const before = (await step(page, "Target").boundingBox())!;
  await step(page, "Target").press("ArrowRight");
  await expect.poll(async () => (await step(page, "Target").boundingBox())!.x).toBeGreaterThan(before.x);
  await page.keyboard.press("ControlOrMeta+s");
  await saveAs(page, "best");

  await lake.sql(
    "CALL system.save_document(kind => 'operator', name => 'Top rows', body => $1, version => 1)",
    ['{"sql": "SELECT * FROM input LIMIT 0"}'],
  );
  await page.reload();
  await step(page, "Top rows").click();
  await expect(form(page)).toContainText("The operator has changed");
  await screenshots(page, "studio-template");
  await run(page);
  expect(await lake.sql("SELECT result FROM shop.best ORDER BY id")).toEqual([
    { result: "<10>" },
    { result: "<7>" },
  ]);
});

test("a shared canvas has its viewer's rights, and a table is overwritten only after asking", async ({
  page,
  lake,
  pageOf,
}) => {
  await lake.sql(`${TABLES}; CREATE USER ana; GRANT SELECT ON shop.orders TO ana`);
  const canvas = sketch([
    ["orders", "source", { table: "shop.orders" }],
    ["code", "python", { outputs: [{ name: "n", type: "INT" }], code: "return {'n': 1}" }, "orders"],
    ["sly", "sql", { sql: "SELECT 1); DROP TABLE shop.orders; SELECT (1" }],
    ["out", "target", { table: "shop.orders", write: "overwrite" }, "orders"],
  ]);
  const body = canvasBody({ canvas, published: null });
  await lake.sql(
    "CALL system.save_document(kind => 'studio', name => 'risky', body => $1, shared => true, version => 0)",
    [body],
  );
  const ana = await pageOf("ana");
  await ana.goto("/studio/canvas/risky?owner=admin&step=code");
  await expect(form(ana)).toContainText("RUN PYTHON");
  await expect(step(ana, "sly")).toContainText("The brackets do not match");
  await screenshots(ana, "studio-shared");

  await page.goto("/studio/canvas/risky");
  await page.getByRole("button", { name: "Save job" }).click();
  await expect(page.getByRole("dialog")).toContainText("Let the job overwrite shop.orders?");
  await page.getByRole("button", { name: "Cancel" }).click();
  await settled(page);
  expect(
    await lake.sql("SELECT (SELECT count(*) FROM system.jobs) AS jobs, count(*) AS n FROM shop.orders"),
  ).toEqual([{ jobs: 0, n: 4 }]);
});
