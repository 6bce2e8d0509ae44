import { expect, expectAccessible, test } from "./harness";
import { button, dialog, fill, row, submit } from "./harness/forms";

const TABLE = "default.`<img src=x onerror=alert(1)> it's a.b`";

test("a new check quarantines rows, which are then fixed and released, or discarded", async ({
  page,
  lake,
  pageOf,
}) => {
  await lake.sql(
    `CREATE TABLE ${TABLE} (id INT, \`the fare\` INT); INSERT INTO ${TABLE} VALUES (1, 10), (2, NULL)`,
  );
  await page.goto("/quality/checks");
  await button(page, "New check").click();
  await fill(page, { Table: TABLE, "the fare": true });
  await page.reload();
  await button(page, "New check").click();
  await expect(dialog(page).locator("pre")).toContainText("EXPECT NOT NULL (`the fare`)");
  await expectAccessible(page);
  await submit(page, "Create");
  await expect(row(page, "Checks", "the fare_not_null")).toContainText("1 of 2");

  await button(page, "New check").click();
  await fill(page, { Table: TABLE, Expects: "condition", Name: "paid", "On failure": "QUARANTINE" });
  const condition = dialog(page).getByRole("textbox", { name: "Condition" });
  await condition.fill("nope > 0");
  await button(dialog(page), "Create").click();
  await expect(dialog(page).getByRole("alert")).toContainText("nope");
  await condition.fill("`the fare` > 0");
  await submit(page, "Create");

  await lake.sql(`INSERT INTO ${TABLE} VALUES (3, -5), (4, 0), (5, -7), (6, 1)`);
  await page.goto("/quality");
  await expect(row(page, "Tables", "a.b")).toContainText("1 failing");
  await expectAccessible(page);
  await row(page, "Checks", "paid").getByText("paid").click();
  await expect(row(page, "Results", "Quarantined")).toContainText("3 of 4");
  await page.getByRole("link", { name: "Quarantined rows" }).click();
  await expect(page.getByText("3 rows in quarantine")).toBeVisible();
  await expectAccessible(page);

  await button(page, "Fix and release").click();
  await fill(page, { "the fare": "abs(`the fare`)", "Only the rows where": "id < 5" });
  await submit(page, "Release 2 rows");
  await expect(page.getByText("2 rows in quarantine")).toBeVisible();
  expect(await lake.sql(`SELECT id, \`the fare\` AS fare FROM ${TABLE} WHERE id > 2 ORDER BY id`)).toEqual([
    { id: 3, fare: 5 },
    { id: 6, fare: 1 },
  ]);

  await button(page, "Discard").click();
  const discard = button(dialog(page), "Discard 2 rows");
  await expect(discard).toBeEnabled();
  await lake.sql(`INSERT INTO ${TABLE} VALUES (7, -1)`);
  await submit(page, "Discard 2 rows");
  await expect(page.getByText("1 row in quarantine")).toBeVisible();

  await lake.sql(`CREATE USER ana; GRANT SELECT (id) ON ${TABLE} TO ana`);
  const ana = await pageOf("ana");
  await ana.goto("/quality/checks");
  await row(ana, "Checks", "paid").getByText("paid").click();
  await expect(dialog(ana)).toContainText("Results are shown only to those");
  await expect(button(ana, /New check|Drop|Run on all rows/)).toHaveCount(0);
});
