import { expect, expectAccessible, type Page, screenshots, test } from "./harness";

const MARKUP = "<img src=x onerror=alert(1)>";

async function signInWithPassword(page: Page, password: string) {
  await page.getByLabel("Password", { exact: true }).fill(password);
  await page.getByRole("button", { name: "Sign in" }).click();
}

test("a user signs in, changes theme and language, and signs out", async ({ lake, pageOf }) => {
  await lake.sql("CREATE USER ana PASSWORD 'correct horse'");
  const page = await pageOf();
  await page.goto("/no/such/page");
  await expectAccessible(page);
  await screenshots(page, "sign-in");
  await page.getByLabel("User").fill("ana");
  await signInWithPassword(page, "wrong");
  await expect(page.getByRole("alert")).toContainText(/password/i);
  await signInWithPassword(page, "correct horse");
  await expect(page.getByRole("heading", { name: "Page not found" })).toBeVisible();
  expect(await page.context().cookies()).toMatchObject([{ httpOnly: true, sameSite: "Strict" }]);

  await page.getByRole("link", { name: "Go to Home" }).click();
  await expect(page.getByRole("link", { name: "Ask for access" })).toBeVisible();
  await page.getByRole("button", { name: "Signed in as ana" }).press("ArrowDown");
  await expect(page.getByRole("menuitemradio", { name: "Light theme" })).toBeFocused();
  await expectAccessible(page);
  await screenshots(page, "account-menu");
  await page.keyboard.press("ArrowDown");
  await expect(page.getByRole("menuitemradio", { name: "Dark theme" })).toBeFocused();
  await page.keyboard.press("Enter");
  await page.getByRole("button", { name: "Signed in as ana" }).click();
  await page.getByRole("menuitem", { name: "简体中文" }).click();
  await expect(page.getByRole("heading", { name: "首页" })).toBeVisible();
  await expect(page.locator("html")).toHaveAttribute("data-theme", "dark");

  await page.getByRole("button", { name: "当前用户：ana" }).click();
  await page.getByRole("menuitem", { name: "退出登录" }).click();
  await expect(page.getByRole("heading", { name: "登录 vatn" })).toBeVisible();
  expect(await page.context().cookies()).toEqual([]);

  await page.goto(`/#token=${lake.token}`);
  await expect(page.getByRole("button", { name: "当前用户：admin" })).toBeVisible();
  expect(page.url()).toBe(`${lake.url}/`);
});

test("unsaved SQL outlives an expired sign-in, a lost connection and a reload", async ({
  lake,
  pageOf,
  problems,
}) => {
  await lake.sql("CREATE USER ana PASSWORD 'first horse'");
  const page = await pageOf();
  await page.goto("/sql");
  await page.getByLabel("User").fill("ana");
  await signInWithPassword(page, "first horse");
  const editor = page.locator(".cm-content");
  await editor.fill("SELECT 6 * 7000 + 123 AS answer");

  await lake.sql("ALTER USER ana PASSWORD 'second horse'");
  await page.keyboard.press("ControlOrMeta+Enter");
  const dialog = page.getByRole("dialog", { name: "Your sign-in has expired" });
  await expect(dialog).toBeVisible();
  await page.keyboard.press("Escape");
  await page.keyboard.press("Escape");
  await expect(dialog).toBeVisible();
  await signInWithPassword(page, "second horse");
  await expect(page.getByRole("gridcell", { name: /42,?123/ })).toBeVisible();

  problems.allow(/net::ERR_/);
  await lake.stop();
  await editor.fill("SELECT 'still here' AS answer");
  await page.keyboard.press("ControlOrMeta+Enter");
  const banner = page.getByText("The connection to the server is lost");
  await expect(banner).toBeVisible();
  await screenshots(page, "offline");
  await lake.start();
  await expect(banner).toBeHidden();
  await editor.press("ControlOrMeta+Enter");
  await expect(page.getByRole("gridcell", { name: "still here" })).toBeVisible();

  await lake.stop();
  await page.getByRole("link", { name: "Cluster" }).click();
  await expect(banner).toBeVisible();
  await lake.start();
  await expect(page.getByRole("heading", { name: "Cluster" })).toBeVisible();

  await page.goto("/sql");
  await expect(editor).toHaveText("SELECT 'still here' AS answer");
});

test("Home shows what needs attention, and the palette finds it", async ({ page, lake }) => {
  await page.goto("/");
  await expect(page.getByRole("heading", { name: "Welcome to your lake" })).toBeVisible();
  await screenshots(page, "first-steps");

  const table = `shop.\`${MARKUP}\``;
  await lake.sql(`CREATE DATABASE shop; CREATE TABLE ${table} (id INT, zipcode STRING);
    CREATE CHECK positive ON ${table} EXPECT (id > 0) ON FAILURE WARN;
    CREATE CHECK known ON ${table} EXPECT NOT NULL (id) ON FAILURE WARN;
    INSERT INTO ${table} VALUES (-1, 'a'), (2, 'b'), (3, 'c');
    CREATE TABLE shop.clicks (id INT); CREATE PIPE pushed INTO shop.clicks FROM HTTP;
    CREATE JOB broken AS SELECT assert_true(false, 'on purpose'); CREATE USER ana`);
  await expect(lake.sql("RUN JOB broken")).rejects.toThrow("on purpose");
  await lake.sql("REQUEST SELECT ON shop.clicks REASON 'a report'", undefined, await lake.tokenFor("ana"));
  await page.reload();
  const lines = (title: string) =>
    page.locator("section", { has: page.getByRole("heading", { name: title }) }).getByRole("listitem");
  await expect(lines("Failing checks")).toHaveText([/^positive shop\.<img .* 1 rowWarned/]);
  await expect(lines("Failed jobs")).toHaveText([/^broken.*1 failed run/]);
  await expect(lines("Pipe lag")).toHaveText([/^pushed/]);
  await expect(lines("Waiting requests")).toHaveText([/^ana SELECT on shop.clicks/]);
  await expect(page.getByRole("table", { name: "Largest tables" }).getByRole("cell")).toContainText([
    MARKUP,
    "3",
  ]);

  await page.keyboard.press("ControlOrMeta+k");
  await page.getByRole("combobox").fill("zipcode");
  await expect(page.getByRole("option")).toHaveText([`shop.${MARKUP}Columns: zipcodeTable`]);
  await expectAccessible(page);
  await screenshots(page, "palette");
  await page.keyboard.press("Enter");
  await expect(page.getByRole("heading", { level: 1 })).toHaveText(MARKUP);
});
