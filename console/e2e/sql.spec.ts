import { readFile } from "node:fs/promises";
import type { Locator } from "@playwright/test";
import { expect, expectAccessible, type Page, screenshots, settled, test } from "./harness";

const ODD = "<img src=x onerror=alert(1)>";
const SHOP = `CREATE NAMESPACE shop;
  CREATE TABLE shop.orders AS SELECT id, date_add(DATE '2025-01-01', CAST(id % 14 AS INT)) AS day,
    array('Oslo', 'Bergen', 'Tromsø')[id % 3] AS city, CAST(id % 97 - 5 AS DECIMAL(10,2)) AS amount FROM range(600)`;

const editor = (page: Page) => page.getByRole("textbox", { name: "SQL editor" });
const output = (page: Page) => page.getByRole("region", { name: "Output" });
const button = (within: Page | Locator, name: string) => within.getByRole("button", { name, exact: true });
const cells = (within: Page | Locator, row: number) =>
  within.locator(`[role=row][aria-rowindex="${row + 1}"] [role=gridcell]`);

async function write(page: Page, sql: string) {
  await editor(page).press("Control+a");
  await page.keyboard.insertText(sql);
}

async function run(page: Page, sql: string) {
  await write(page, sql);
  await page.keyboard.press("Control+Shift+Enter");
  await settled(page);
}

async function choose(within: Page | Locator, menu: string, item: string) {
  await button(within, menu).click();
  await within.getByRole("menu").getByText(item, { exact: true }).click();
}

async function exported(page: Page, format: string) {
  const download = page.waitForEvent("download", { timeout: 300_000 });
  await choose(page, "Export", `Download as ${format}`);
  return readFile(await (await download).path(), "utf8");
}

test("queries are written, run, charted, explained and exported", async ({ page, lake, context }) => {
  await lake.sql(`${SHOP}; CREATE TABLE shop.\`${ODD}\` AS SELECT 1 AS \`a "b\`\`\``);
  await context.grantPermissions(["clipboard-read", "clipboard-write"]);
  await page.goto("/sql");
  await expect(page.getByRole("treeitem", { name: "orders" })).toBeVisible();
  await screenshots(page, "sql-empty");

  await test.step("completion, and the statement at the cursor", async () => {
    await write(page, "FROM system.quer");
    await page.keyboard.type("i");
    await expect(page.getByRole("option", { name: /^queries/ })).toBeVisible();
    await write(page, "SELECT 1;\nSELECT  FROM ord");
    await page.keyboard.type("e");
    await page.getByRole("option", { name: /^orders/ }).click();
    await page.keyboard.press("Home");
    await page.keyboard.press("Control+ArrowRight");
    await page.keyboard.type(" amo");
    await expect(page.getByRole("option", { name: /^amount/ })).toBeVisible();
    await screenshots(page, "sql-completion");
    await page.getByRole("option", { name: /^amount/ }).click();
    await page.keyboard.press("Control+Enter");
    await expect(output(page)).toContainText("600 rows");
  });

  await test.step("an odd name stays text", async () => {
    await page.getByRole("treeitem", { name: ODD }).click();
    await expect(page.getByRole("treeitem", { name: 'a "b`' })).toBeVisible();
    await page.keyboard.press("Shift+Enter");
    await expect(page.getByRole("columnheader", { name: 'a "b`' })).toBeVisible();
    await expect(page.getByRole("navigation", { name: "Open queries" })).toContainText(ODD);
  });

  await test.step("an error is marked where it is, also behind a parameter", async () => {
    await run(page, "SELECT 1;\nSELECT 2; SELECT :limit, '😀', amout FROM shop.orders;\nSELECT 3");
    await expect(page.locator(".cm-lintRange-error")).toHaveText("amout");
    await expect(output(page)).toContainText("1 later statement did not run");
    await screenshots(page, "sql-error");
    await expectAccessible(page);
  });

  await test.step("the grid is exact, and exports hold no formula", async () => {
    await run(
      page,
      `SELECT * FROM VALUES (-12345678901234567890.10, 9007199254740993, '=1+1', named_struct('a', array(1, NULL))),
  (2, -1, 'NULL', NULL), (NULL, 0, '', NULL) AS t (d, n, \`@text\`, nested)`,
    );
    await expect(cells(page, 1)).toHaveText([
      "-12345678901234567890.10",
      "9007199254740993",
      "=1+1",
      '{"a":[1,null]}',
    ]);
    await expect(cells(page, 2).nth(2).locator("span")).toHaveCount(0);
    await expect(cells(page, 3).first().locator("span")).toHaveText("NULL");
    expect(await exported(page, "CSV")).toBe(
      `d,n,'@text,nested\r\n-12345678901234567890.10,9007199254740993,'=1+1,"{""a"":[1,null]}"\r\n2.00,-1,NULL,\r\n,0,"",\r\n`,
    );
    expect(await exported(page, "JSON")).toContain(
      '{"d":-12345678901234567890.10,"n":9007199254740993,"@text":"=1+1"',
    );
    await page.getByRole("columnheader", { name: /^n BIGINT/ }).click();
    await cells(page, 2).nth(1).click();
    for (const key of ["Shift+ArrowDown", "Shift+ArrowRight", "Control+c"]) await page.keyboard.press(key);
    await expect
      .poll(() => page.evaluate(() => navigator.clipboard.readText()))
      .toBe("0\t\n9007199254740993\t'=1+1");
    await screenshots(page, "sql-grid");
    await expectAccessible(page);
    for (const key of ["End", "Enter"]) await page.keyboard.press(key);
    await expect(page.getByRole("dialog", { name: "nested" })).toContainText("null");
    await screenshots(page, "sql-cell");
    await page.keyboard.press("Escape");
  });

  await test.step("a result without end stops at its bound, and an export has all of a long one", async () => {
    await run(page, "SELECT id FROM range(1000000000000)");
    await expect(output(page)).toContainText("First 500,000 rows");
    await page.getByRole("grid").press("Control+End");
    await expect(cells(page, 500_000)).toHaveText(["499999"]);
    await run(page, "SELECT id FROM range(520000)");
    expect((await exported(page, "CSV")).split("\r\n").slice(-2)).toEqual(["519999", ""]);
  });

  await test.step("a query and a change are cancelled", async () => {
    for (const start of ["SELECT", "CREATE TABLE never AS SELECT"]) {
      const running =
        "SELECT count(*) FROM system.queries WHERE state = 'running' AND sql LIKE '%' || 'range(1000%'";
      const others = `${running} AND sql NOT LIKE '%system.queries%'`;
      await write(page, `${start} sum(id % 7) AS n FROM range(1000000000000000)`);
      await button(page, "Run").click();
      await expect.poll(() => lake.value(others)).toBe(1);
      await button(page, "Cancel").click();
      await expect(output(page)).toContainText("Cancelled");
      await expect.poll(() => lake.value(others)).toBe(0);
    }
  });

  await test.step("a chart and a plan", async () => {
    await run(
      page,
      "SELECT day, city, sum(amount) AS revenue\nFROM shop.orders JOIN range(500) r USING (id)\nGROUP BY day, city\nORDER BY day",
    );
    await page.getByRole("radio", { name: "Chart" }).check();
    await expect(page.locator(".recharts-line")).toHaveCount(3);
    await screenshots(page, "sql-chart");
    await expectAccessible(page);
    await button(page, "Add to report").click();
    await page.getByRole("dialog").getByLabel("Name").fill("Sales");
    await page.keyboard.press("Enter");
    await expect(page.getByText("Added to Sales")).toBeVisible();
    expect(await lake.value("SELECT body FROM system.documents WHERE name = 'Sales'")).toContain(
      '"series":"city"',
    );
    await choose(page, "Explain", "Run, and show the plan with timings");
    await expect(output(page)).toContainText("42 rows ·");
    await expect(output(page).locator(".react-flow__node", { hasText: "shop.orders" })).toContainText(
      /\d+ rows/,
    );
    await screenshots(page, "sql-plan");
    await expectAccessible(page);
  });

  await test.step("tabs and history outlive a reload, and a password does not", async () => {
    await run(page, "CREATE USER ana PASSWORD 'hush hush hush'");
    await page.reload();
    await expect(editor(page)).toHaveText("CREATE USER ana PASSWORD '***'");
    await page.getByRole("radio", { name: "History" }).check();
    await expect(page.getByRole("button", { name: /SELECT day, city/ })).toBeVisible();
    expect(await page.evaluate(() => JSON.stringify(localStorage))).not.toContain("hush");
    await screenshots(page, "sql-history");
    await expectAccessible(page);
  });
});

test("a tab keeps its namespace, settings and transaction, and says when it has lost them", async ({
  page,
  lake,
}) => {
  await lake.sql("CREATE NAMESPACE shop; CREATE TABLE shop.t (a INT)");
  const count = () => lake.value("SELECT count(*) FROM shop.t");
  await page.goto(`/sql?${new URLSearchParams({ sql: "INSERT INTO shop.t VALUES (0)" })}`);
  await expect(editor(page)).toHaveText("INSERT INTO shop.t VALUES (0)");

  await run(page, "USE shop; SET TIME ZONE 'Asia/Shanghai'; BEGIN; INSERT INTO t VALUES (1)");
  await expect(page.getByText("Open transaction")).toBeVisible();
  await screenshots(page, "sql-transaction");
  await expectAccessible(page);
  await run(page, "SELECT count(*), TIMESTAMP '2025-01-01 00:00:00Z' FROM t");
  await expect(cells(page, 1)).toHaveText(["1", "2025-01-01 08:00:00+08:00"]);
  expect(await count()).toBe(0);
  await button(page, "Commit").click();
  await expect(button(page, "End the session")).toBeVisible();
  expect(await count()).toBe(1);

  await run(page, "BEGIN; INSERT INTO t VALUES (2)");
  await page.reload();
  await expect(page.getByRole("alert")).toContainText("session has ended, and its open transaction");
  await run(page, "INSERT INTO t VALUES (3)");
  await screenshots(page, "sql-lost");
  await button(page, "Go on without it").click();
  expect(await count()).toBe(1);

  await run(page, "DELETE FROM t");
  await button(page.getByRole("dialog"), "Run").click();
  await expect.poll(count).toBe(0);
});

test("saved charts make a report, which another user reads and cannot be made to write by", async ({
  page,
  lake,
  pageOf,
}) => {
  await lake.sql(`${SHOP}; CREATE USER ana; GRANT SELECT, DELETE ON shop.orders TO ana`);
  await page.goto("/sql?side=saved");
  await write(
    page,
    "SELECT city, count(*) AS orders FROM shop.orders WHERE amount >= :least GROUP BY city ORDER BY city",
  );
  await choose(page, "Type of least", "Number");
  await page.getByLabel("least", { exact: true }).fill("10");
  await page.keyboard.press("Enter");
  await page.getByRole("radio", { name: "Chart" }).check();
  await expect(page.locator(".recharts-bar-rectangle")).toHaveCount(3);
  await button(page, "Save").click();
  await page.getByRole("dialog").getByLabel("Name").fill("By city");
  await page.keyboard.press("Enter");
  await expect(page.getByRole("button", { name: /^By city Private/ })).toBeVisible();
  await screenshots(page, "sql-saved");

  await page.getByRole("link", { name: "Reports" }).click();
  await button(page, "New report").click();
  await page.getByLabel("Name").fill(`${ODD} 50%/.`);
  await page.getByLabel("Share with everyone").check();
  await button(page, "Create").click();
  await choose(page.locator("header"), "Add", "A saved query…");
  await page.getByRole("dialog").getByText("By city").click();
  for (const [title, sql] of [
    ["Rows", "SELECT count(*) AS n FROM shop.orders WHERE amount >= :least"],
    ["Trap", "DELETE FROM shop.orders"],
  ]) {
    await choose(page, "Add", "A new query…");
    await page.getByLabel("Title").fill(title);
    await page.getByRole("textbox", { name: "Query" }).fill(sql);
    await button(page, "Preview").click();
    await expect(page.getByRole("dialog")).toContainText(
      title === "Rows" ? "Combine rows by" : "may only read",
    );
    if (title === "Rows") await screenshots(page, "report-tile");
    await button(page, "Apply").click();
  }
  await choose(page, "Add", "Text…");
  await page.getByLabel("Text").fill(`# Notes\n${ODD}`);
  await button(page, "Apply").click();
  const tile = (on: Page, name: string) => on.getByRole("region", { name, exact: true });
  await tile(page, "Rows").locator("[draggable]").hover();
  await page.mouse.down();
  // A place takes a drop only once the drag has moved over it, and one move may come before the drag has begun.
  for (const x of [40, 60, 80]) await tile(page, "By city").hover({ position: { x, y: 60 } });
  await page.mouse.up();
  await expect(page.getByRole("region", { name: /^(Rows|By city)$/ }).first()).toHaveAccessibleName("Rows");
  await page.getByRole("button", { name: /^Resize Rows/ }).press("ArrowLeft");
  await page.reload();
  await screenshots(page, "report-edit");
  await expectAccessible(page);
  await button(page, "Save").click();
  await expect(page.getByRole("link", { name: "Edit" })).toBeVisible();
  const { tiles } = JSON.parse(
    String(await lake.value("SELECT body FROM system.documents WHERE kind = 'report'")),
  );
  expect(tiles).toMatchObject([
    { title: "Rows", width: 2 },
    { title: "By city" },
    { title: "Trap" },
    { kind: "text" },
  ]);

  const ana = await pageOf("ana");
  const rowsFrom = async (least: number) =>
    String(await lake.value("SELECT count(*) FROM shop.orders WHERE amount >= $1", [least]));
  await ana.goto(page.url());
  await expect(tile(ana, "Rows").locator("dd")).toHaveText(await rowsFrom(10));
  await expect(tile(ana, "Trap")).toContainText("may only read");
  await ana.getByLabel("least").fill("80.5");
  await expect(ana).toHaveURL(/\?least=80\.5$/);
  await ana.reload();
  await expect(tile(ana, "Rows").locator("dd")).toHaveText(await rowsFrom(80.5));
  await expectAccessible(ana);
  await ana.getByLabel("least").fill("0 OR true");
  await expect(tile(ana, "Rows")).toContainText("does not fit its type");
  expect(await lake.value("SELECT count(*) FROM shop.orders")).toBe(600);

  await ana.goto(`${lake.url}/sql/saved?name=By+city&owner=admin`);
  await expect(ana.getByText("There is no such saved query")).toBeVisible();
  await page.goto("/sql?side=saved");
  await choose(page, "Actions for By city", "Share with everyone");
  await expect(page.getByRole("button", { name: /^By city Shared/ })).toBeVisible();
  await ana.reload();
  await expect(editor(ana)).toContainText(":least");
  await expect(button(ana, "Save a copy")).toBeVisible();
});
