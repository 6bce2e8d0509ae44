/** The browser's part of `cargo xtask bench console`, which serves the lake and reads the times. */
import { writeFileSync } from "node:fs";
import { expect, type Page, test } from "@playwright/test";

const { url, token, out, namespace, last, rows } = JSON.parse(process.env.VATN_BENCH ?? "{}");

/**
 * The seconds from the user's last key or click, or else from the request for the page, until the frame that has
 * the text has been drawn. They are counted in the page, so Playwright's own work is left out.
 */
function shown(page: Page, selector: string, text: string): Promise<number> {
  return page.evaluate(
    async ([selector, text]) => {
      let began = 0;
      for (const type of ["keydown", "input", "click"]) {
        addEventListener(type, ({ timeStamp }) => (began = timeStamp), true);
      }
      const isThere = () =>
        [...document.querySelectorAll(selector)].some((one) => one.textContent?.includes(text));
      do await new Promise(requestAnimationFrame);
      while (!isThere());
      await new Promise((resolve) => setTimeout(resolve));
      return (performance.now() - began) / 1000;
    },
    [selector, text],
  );
}

test("the console's steps are timed", async ({ page, context }) => {
  const seconds: Record<string, number> = {};
  async function time(
    act: () => Promise<unknown>,
    outcomes: Record<string, [selector: string, text: string]>,
  ) {
    const watching = Object.entries(outcomes).map(
      async ([step, outcome]) => (seconds[step] = await shown(page, ...outcome)),
    );
    await Promise.all([...watching, act()]);
    await expect(page.locator('[aria-busy="true"]')).toHaveCount(0, { timeout: 300_000 });
  }
  await expect(await context.request.post(`${url}/api/v1/login`, { data: { token } })).toBeOK();

  await page.goto(`${url}/catalog`, { waitUntil: "commit" });
  seconds["catalog: first view"] = await shown(page, "tbody tr", "table_");
  const search = page.getByRole("searchbox", { name: /^Search names/ });
  await time(() => search.fill(`table_${last}`), {
    "catalog: search by name": ["tbody tr:first-child", `table_${last}`],
  });
  await time(() => search.fill(`note_${last - 1}`), {
    "catalog: search by column": ["tbody tr", `note_${last - 1}`],
  });
  await time(() => page.getByRole("link", { name: `${namespace}.table_${last - 1}` }).click(), {
    "catalog: open a table": ["tbody tr", "TIMESTAMP"],
  });

  await page.goto(`${url}/sql`);
  await expect(page.getByRole("treeitem", { name: "trips" })).toBeVisible();
  const editor = page.getByRole("textbox", { name: "SQL editor" });
  await time(() => editor.fill(`SELECT * FROM table_${last}`).then(() => editor.press("Control+Space")), {
    "editor: complete a table": ["[role=option]", namespace],
  });
  await editor.fill("SELECT * FROM trips ORDER BY id;");
  const row = (number: number) => `[role=row][aria-rowindex="${number + 1}"]`;
  await time(() => page.getByRole("button", { name: "Run", exact: true }).click(), {
    "result: first rows": [row(1), "trip-0"],
    "result: all rows": ['[role=status][aria-busy="false"]', `${rows.toLocaleString("en")} rows`],
  });
  await time(() => page.getByRole("grid").press("Control+ArrowDown"), {
    "result: go to the last row": [row(rows), `trip-${rows - 1}`],
  });
  await time(() => page.getByRole("columnheader", { name: /^city/ }).click(), {
    "result: sort by text": [`[role=grid]:has([aria-sort]) ${row(rows)}`, "Tromsø"],
  });
  writeFileSync(out, JSON.stringify(seconds));
});
