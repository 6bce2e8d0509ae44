import { dataFile, expect, expectAccessible, screenshots, test } from "./harness";
import { button, fill, row, submit } from "./harness/forms";
import * as studio from "./harness/studio";

test("a file becomes a table, a chart and a job, whose result a second user asks for", async ({
  lake,
  pageOf,
  problems,
}) => {
  const file = dataFile("taxi_trips.csv");
  await lake.sql("CREATE USER ana PASSWORD 'correct horse'");
  const [page, ana] = [await pageOf(), await pageOf()];
  const open = (area: string, user = page) =>
    user.getByRole("navigation", { name: "Main" }).getByRole("link", { name: area }).click();
  const check = async (name: string, user = page) => {
    await expectAccessible(user);
    await screenshots(user, `journey-${name}`);
  };

  await test.step("sign in", async () => {
    await page.goto("/");
    await page.getByRole("radio", { name: "With a token" }).check();
    await page.getByLabel("Token", { exact: true }).fill(lake.token);
    await button(page, "Sign in").click();
    await expect(page.getByRole("heading", { name: "Welcome to your lake" })).toBeVisible();
    await check("welcome");
  });

  await test.step("upload taxi_trips.csv", async () => {
    await page.getByRole("link", { name: "Load a file" }).click();
    const chooser = page.waitForEvent("filechooser");
    await page.getByRole("button", { name: "Choose a file" }).click();
    await (await chooser).setFiles(file);
    await expect(page.getByLabel("Name of trip_distance", { exact: true })).toBeVisible();
    await page.getByLabel("Namespace", { exact: true }).fill("nyc");
    await check("load");
    await button(page, "Create the table and load").click();
    await expect(page.getByText("Loaded 6,500 rows into nyc.taxi_trips")).toBeVisible();
  });

  await test.step("query and chart it", async () => {
    await page.getByRole("link", { name: "Query it" }).click();
    const editor = page.getByRole("textbox", { name: "SQL editor" });
    await expect(editor).toContainText("nyc.taxi_trips");
    await editor.fill("SELECT color, count(*) AS trips FROM nyc.taxi_trips GROUP BY color ORDER BY color");
    await button(page, "Run").click();
    await expect(page.getByRole("gridcell")).toHaveText(["green", /^1,?000$/, "yellow", /^5,?500$/]);
    await page.getByRole("radio", { name: "Chart" }).check();
    await expect(page.locator(".recharts-bar-rectangle")).toHaveCount(2);
    await check("chart");
  });

  await test.step("build a job by dragging, and run it", async () => {
    const form = studio.form(page);
    await open("Studio");
    await page.getByRole("link", { name: "New canvas" }).click();
    await studio.drop(page, "nyc.taxi_trips", 300, 70);
    await studio.drop(page, "Filter", 300, 180);
    await studio.join(page, "taxi_trips", "Filter");
    await studio.choose(form, "Column", "trip_distance");
    await studio.choose(form, "Comparison", ">");
    await form.getByLabel("Value").fill("5");
    await studio.drop(page, "Aggregate", 300, 290);
    await studio.join(page, "Filter", "Aggregate");
    await button(form, "Add a group").click();
    await studio.choose(form, "Column", "color");
    await studio.drop(page, "Target", 300, 400);
    await studio.join(page, "Aggregate", "Target");
    await form.getByLabel("Table", { exact: true }).fill("nyc.long_trips");
    await expect(studio.output(page).getByRole("grid")).toContainText("795");
    await check("studio");
    await button(page, "Save job").click();
    await studio.saveAs(page, "count_long_trips");
    await studio.run(page);
    expect(await lake.sql("SELECT * FROM nyc.long_trips ORDER BY color")).toEqual([
      { color: "green", row_count: 187 },
      { color: "yellow", row_count: 795 },
    ]);
  });

  await test.step("follow its lineage", async () => {
    await open("Lineage");
    await page.getByRole("table").getByRole("link", { name: "nyc.taxi_trips" }).click();
    await button(page, "Columns of taxi_trips").click();
    await studio
      .step(page, "taxi_trips")
      .getByRole("button", { name: /^trip_distance/ })
      .click();
    await expect(page.getByRole("list", { name: "Impact" }).getByRole("listitem")).toContainText([
      "nyc.long_trips",
    ]);
    await check("lineage");
    await page.getByRole("application").getByRole("link", { name: "count_long_trips" }).click();
    await expect(page.getByRole("heading", { level: 1 })).toHaveText("count_long_trips");
    await expect(page.getByRole("row", { name: /Succeeded/ })).toBeVisible();
  });

  await test.step("request access as one user", async () => {
    await ana.goto("/access/requests");
    await ana.getByLabel("User").fill("ana");
    await ana.getByLabel("Password", { exact: true }).fill("correct horse");
    await button(ana, "Sign in").click();
    await button(ana, "Request access").click();
    await fill(ana, { Object: "nyc.long_trips", Reason: "For the weekly report" });
    await check("request", ana);
    await submit(ana, "Send request");
    await expect(button(ana, "Withdraw")).toBeVisible();
    await expect(lake.sql("FROM nyc.long_trips", [], await lake.tokenFor("ana"))).rejects.toThrow(
      /denied|not_found/,
    );
  });

  await test.step("approve it as the other", async () => {
    await open("Home");
    await page.getByRole("link", { name: /ana SELECT on nyc.long_trips/ }).click();
    await button(row(page, "Waiting for an answer", "For the weekly report"), "Approve").click();
    await check("approve");
    await submit(page, "Approve");
  });

  await test.step("read the table", async () => {
    await ana.goto("/catalog/nyc/long_trips/sample");
    await expect(ana.getByRole("gridcell", { name: "795" })).toBeVisible();
    await check("granted", ana);
  });

  // The studio learns that its target is new by asking after it.
  const isNewTarget = (refusal: string) => /^404 .*DESCRIBE .* nyc\.long_trips"/.test(refusal);
  expect(problems.refusals.filter((refusal) => !isNewTarget(refusal))).toEqual([]);
});
