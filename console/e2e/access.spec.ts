import { expect, expectAccessible, test } from "./harness";
import { button, dialog, fill, row, submit } from "./harness/forms";

const TABLE = "shop.`<img src=x onerror=alert(1)> it's`";
const SHOP = `CREATE DATABASE shop; CREATE TABLE ${TABLE} (city INT, phone STRING);
  INSERT INTO ${TABLE} VALUES (1, '13812345678'), (2, '13900000000')`;

test("an administrator makes a role, a user and a token, and finds what was done in the audit log", async ({
  page,
  lake,
}) => {
  await lake.sql(SHOP);
  await page.goto("/access/roles");
  await button(page, "New role").click();
  await fill(page, { Name: "sales team", Clearance: "L2" });
  await submit(page, "Create");
  await page.getByRole("link", { name: "Users" }).click();
  await button(page, "New user").click();
  await fill(page, { Name: "ana@x.org", Password: "correct horse", "sales team": true });
  await expect(dialog(page).locator("pre")).not.toContainText("horse");
  await submit(page, "Create");
  await row(page, "Users", "sales team").getByText("ana@x.org").click();

  await button(page, "Grant").click();
  await fill(page, { Object: TABLE, city: true });
  await expectAccessible(page);
  await submit(page, "Grant");
  await button(page, "New token").click();
  await submit(page, "Create");
  const token = await dialog(page).getByLabel("Token", { exact: true }).inputValue();
  await submit(page, "I have copied it");
  expect(await page.evaluate(() => JSON.stringify(localStorage) + document.body.textContent)).not.toMatch(
    /horse|vatn_/,
  );
  expect(await lake.sql(`SELECT max(city) AS city FROM ${TABLE}`, [], token)).toEqual([{ city: 2 }]);

  await button(row(page, "Grants", "SELECT (city)"), "Revoke").click();
  await submit(page, "Revoke");
  await expect(dialog(page)).toContainText("No grants");
  await expect(lake.sql(`SELECT /* console */ city FROM ${TABLE}`, [], token)).rejects.toThrow("denied");

  await page.goto("/access/tokens");
  await button(row(page, "Tokens", "ana@x.org"), "Revoke").click();
  await submit(page, "Revoke");
  await expect(row(page, "Tokens", "ana@x.org")).toHaveCount(0);
  await expect(lake.sql("SELECT 1", [], token)).rejects.toThrow("unauthenticated");

  await page.getByRole("link", { name: "Audit log" }).click();
  await expect(row(page, "Audit log", "CREATE ROLE")).toBeVisible();
  await expect(row(page, "Audit log", /system\.|DESCRIBE|SHOW/)).toHaveCount(0);
  await page.getByLabel("User", { exact: true }).fill("ana@x.org");
  await page.getByLabel("Outcome").selectOption("denied");
  await expect(page).toHaveURL(/user=ana%40x.org&outcome=denied/);
  await page.reload();
  await row(page, "Audit log", "SELECT").click();
  await expect(dialog(page)).toContainText("city FROM shop");
  await expectAccessible(page);
});

test("a user asks for access, and the owner, who is no administrator, approves and narrows it", async ({
  lake,
  pageOf,
}) => {
  await lake.sql(`${SHOP}; CREATE USER ana; CREATE USER olga; ALTER DATABASE shop OWNER TO olga`);
  const [ana, olga, token] = [await pageOf("ana"), await pageOf("olga"), await lake.tokenFor("ana")];
  const seen = () => lake.sql(`SELECT * FROM ${TABLE} ORDER BY city`, [], token);

  await ana.goto("/access");
  await expect(ana.getByText("Nothing has been granted to you yet")).toBeVisible();
  await expect(ana.getByRole("link", { name: "Users" })).toHaveCount(0);
  await expectAccessible(ana);
  await button(ana, "Request access").click();
  await fill(ana, { Object: TABLE, Reason: "<b>it's</b> for the report" });
  await submit(ana, "Send request");
  await ana.getByRole("link", { name: /Requests/ }).click();
  await expect(button(ana, "Withdraw")).toBeVisible();
  await expect(button(ana, "Approve")).toHaveCount(0);

  await olga.goto("/access/requests");
  await expectAccessible(olga);
  await button(row(olga, "Waiting for an answer", "<b>it's</b> for the report"), "Approve").click();
  await submit(olga, "Approve");
  expect(await seen()).toHaveLength(2);

  await olga.getByRole("link", { name: "Policies" }).click();
  await button(olga, "New row policy").click();
  await fill(olga, { Table: TABLE, Name: "own city", "Applies to": "ana" });
  await dialog(olga).getByRole("textbox", { name: "Condition" }).fill("city = 1");
  await expect(dialog(olga)).toContainText("first policy");
  await submit(olga, "Create");
  await button(olga, "Find personal data").click();
  await fill(olga, { Namespace: "shop" });
  await submit(olga, "Classify 1 column");
  expect(await seen()).toEqual([{ city: 1, phone: "138****5678" }]);
  await button(row(olga, "Levels and masks", "phone"), "Actions").click();
  await olga.getByRole("menuitem", { name: "Edit" }).click();
  await fill(olga, { Mask: "" });
  await submit(olga, "Save");
  await expect(row(olga, "Levels and masks", "phone")).toContainText("refused");
  await expect(seen()).rejects.toThrow("phone");
  await expectAccessible(olga);

  await ana.goto("/access/me");
  await expect(row(ana, "Grants", "SELECT")).toContainText("in 7 days");
  await expect(button(ana, "Revoke")).toHaveCount(0);
  await button(ana, "Set password").click();
  await fill(ana, { "New password": "correct horse", "Repeat it": "correct mouse" });
  await expect(button(dialog(ana), "Save")).toBeDisabled();
  await fill(ana, { "Repeat it": "correct horse" });
  await submit(ana, "Save");
  await expect(
    await ana.request.post("/api/v1/login", { data: { user: "ana", password: "correct horse" } }),
  ).toBeOK();
});
