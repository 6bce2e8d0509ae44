import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { expect, expectAccessible, test } from "./harness";
import { button, dialog, fill, row, submit } from "./harness/forms";

const ODD = "<img src=x onerror=alert(1)> a/b.c 100%";

const LAYERS = `
  CREATE TABLE orders (amount INT, placed TIMESTAMP);
  INSERT INTO orders VALUES (5, '2025-01-06 04:00:00Z'), (0, '2025-01-07 04:00:00Z'), (7, '2025-01-08 04:00:00Z');
  CREATE TABLE days (day DATE, amount BIGINT);
  CREATE JOB \`${ODD}\` SCHEDULE '0 2 * * *' TIME ZONE 'Asia/Shanghai' AS
    INSERT INTO days REPLACE WHERE day = CAST(:window_start AS DATE)
    SELECT CAST(:window_start AS DATE), sum(amount) FROM orders WHERE placed >= :window_start AND placed < :window_end;
  CREATE JOB verify AFTER \`${ODD}\` AS
    SELECT assert_true(amount > 0, 'nothing was sold') FROM days WHERE day = CAST(:window_start AS DATE)`;

test("a backfill outlives its tab, and a failed and a stale window are made good", async ({
  page,
  lake,
  context,
}) => {
  await lake.sql(LAYERS);
  const states = async () =>
    (await lake.sql("SELECT state FROM system.job_runs WHERE job = 'verify' ORDER BY run_id")).map(
      (run) => run.state,
    );

  const asking = await context.newPage();
  await asking.goto("/jobs");
  await expectAccessible(asking);
  await asking.getByRole("link", { name: ODD }).click();
  await button(asking, "Backfill").click();
  await fill(asking, { "First day": "2025-01-08", "Last day": "2025-01-06" });
  await expect(dialog(asking).getByRole("alert")).toContainText("is empty");
  await fill(asking, {
    "First day": "2025-01-06",
    "Last day": "2025-01-08",
    "With what is downstream": true,
  });
  await expect(row(asking, "Plan", "verify")).toContainText(/Jan 6\s–\s8, 2025/);
  await expectAccessible(asking);
  await submit(asking, "Start 6 runs");
  await asking.close();
  await expect.poll(states).toEqual(["succeeded", "failed", "succeeded"]);

  await page.goto("/jobs?view=calendar");
  await page.getByRole("button", { name: /Jan 7, 2025.*1 failed/ }).click();
  await expectAccessible(page);
  await row(page, "Runs", "verify").getByText("Failed").click();
  await expect(dialog(page).getByRole("log")).toContainText("nothing was sold");
  await expectAccessible(page);

  await lake.sql("UPDATE days SET amount = 1 WHERE amount = 0");
  await page.reload();
  await button(page, "Run again").click();
  await submit(page, "Start 1 run");
  await expect.poll(states).toEqual(["succeeded", "failed", "succeeded", "succeeded"]);

  await lake.sql("INSERT INTO orders VALUES (3, '2025-01-08 05:00:00Z')");
  await page.goto("/jobs?view=stale");
  await expect(row(page, "Stale windows", "Rows were added")).toContainText("Jan 8, 2025");
  await button(page, "Run stale windows").click();
  await submit(page, "Start 2 runs");
  await expect(page.getByText("No window is stale")).toBeVisible();
  expect(await lake.value("SELECT amount FROM days WHERE day = '2025-01-08'")).toBe(10);

  await page.getByRole("link", { name: "Graph" }).click();
  await page.getByLabel("verify, Idle").click();
  await expectAccessible(page);
  await page.getByRole("link", { name: "Open", exact: true }).click();
  await button(page, "Pause").click();
  await expect(button(page, "Resume")).toBeVisible();
  expect(await lake.value("SELECT paused FROM system.jobs WHERE name = 'verify'")).toBe(true);
});

test("one who may only run a job cancels their own run, and sees no log", async ({ lake, pageOf }) => {
  await lake.sql(`CREATE JOB endless AS $$ SET threads = 1; SELECT max(id % 7) FROM range(1000000000000000) $$;
    CREATE USER ana; GRANT EXECUTE ON JOB endless TO ana`);
  const ana = await pageOf("ana");
  await ana.goto("/jobs/endless");
  await button(ana, "Run now").click();
  await submit(ana, "Start 1 run");
  await expect(button(ana, "Pause")).toHaveCount(0);
  await row(ana, "Runs", "Asked for by ana").click();
  await expect(dialog(ana)).toContainText("Only the job’s owner");
  await button(ana, "Cancel run").click();
  await submit(ana, "Cancel run");
  await expect(dialog(ana).first()).toContainText("ana cancelled it");
  expect(await lake.value("SELECT state FROM system.job_runs")).toBe("cancelled");
});

test("a materialized view is refreshed and scheduled, and an alert tells a new channel", async ({
  page,
  lake,
}) => {
  await lake.sql(
    "CREATE TABLE t (n INT); CREATE MATERIALIZED VIEW total AS SELECT count(*) AS n FROM t; INSERT INTO t VALUES (1)",
  );
  await page.goto("/jobs?view=views");
  await row(page, "Materialized views", "Stale").click();
  await button(page, "Refresh now").click();
  await expect.poll(() => lake.value("SELECT n FROM total")).toBe(1);
  await button(page, "When to refresh").click();
  await dialog(page).getByRole("radio", { name: "On a schedule" }).check();
  await submit(page, "Save");
  await expect(dialog(page)).toContainText("Daily at 02:00");

  let received = 0;
  const hook = createServer((_, response) => response.end(String(++received))).listen(0, "127.0.0.1");
  await once(hook, "listening");
  try {
    await page.goto("/jobs?view=alerts");
    await button(page, "New channel").click();
    await fill(page, {
      Name: "chat",
      URL: `http://127.0.0.1:${(hook.address() as AddressInfo).port}/secret`,
    });
    await expect(dialog(page).locator("pre")).not.toContainText("secret");
    await submit(page, "Create");
    await expect(row(page, "Channels", "chat")).toBeVisible();
    await button(page, "New alert").click();
    await fill(page, { Name: "any", Condition: "query" });
    await dialog(page).getByRole("textbox", { name: "Query" }).fill("SELECT n FROM t");
    await submit(page, "Create");
    await row(page, "Alerts", "any").click();
    await button(page, "Evaluate now").click();
    await expect(row(page, "Messages", "firing")).toBeVisible();
    await expect.poll(() => received).toBe(1);
  } finally {
    hook.close();
  }
});
