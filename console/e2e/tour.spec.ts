import { expect, expectAccessible, type Page, screenshots, settled, showTheme, test } from "./harness";

/** Where each visit starts. One with no query string goes on through its page's tabs. */
const STOPS: Record<string, string> = {
  home: "/",
  catalog: "/catalog",
  namespace: "/catalog/demo",
  table: "/catalog/demo/orders/schema",
  volume: "/volumes/demo/landing",
  sql: "/sql",
  reports: "/reports",
  report: "/reports/admin/Rides",
  lineage: "/lineage",
  columns: "/lineage?table=demo.rides&column=fare",
  load: "/load",
  pipes: "/pipes",
  pipe: "/pipes/demo_order_updates",
  studio: "/studio",
  canvas: "/studio/canvas/demo_top_riders?owner=admin",
  jobs: "/jobs",
  job: "/jobs/demo_city_days",
  run: "/jobs?run=1",
  quality: "/quality",
  check: "/quality/checks?table=demo.orders&check=has_amount",
  access: "/access",
  user: "/access/users?name=demo_analyst",
  cluster: "/cluster",
};

/** `look` is told each view's name, and whether it is the first of its stop. */
async function tour(page: Page, look: (name: string, first: boolean) => Promise<void>): Promise<void> {
  const visit = async (name: string, first: boolean) => {
    await settled(page);
    expect
      .soft(await page.locator('[data-empty="danger"]').allInnerTexts(), `failures at ${name}`)
      .toEqual([]);
    await look(name, first);
  };
  for (const [name, address] of Object.entries(STOPS)) {
    await page.goto(address);
    await visit(name, true);
    const tabs = page
      .locator("main header")
      .getByRole("navigation", { name: /^(Views|视图)$/ })
      .getByRole("link");
    for (let place = 1; !address.includes("?") && place < (await tabs.count()); place++) {
      await tabs.nth(place).click();
      await expect(tabs.nth(place)).toHaveAttribute("aria-current", "page");
      await visit(`${name}-${/\w+$/.exec((await tabs.nth(place).getAttribute("href"))!)}`, false);
    }
  }
}

test.use({ demo: true });

test("every page of the demo has something to show and is accessible, and none fails for a user with few rights", async ({
  page,
  pageOf,
}) => {
  test.slow();
  await tour(page, async (name, first) => {
    // That all is well is something to show.
    const blank = page.locator('main header + div > [data-empty]:not([data-empty="success"])');
    expect.soft(await blank.allInnerTexts(), `all that ${name} shows`).toEqual([]);
    // To spare time, axe sees each view in one theme, and each stop with tabs in both.
    await showTheme(page, first ? "dark" : "light");
    await expectAccessible(page);
    await screenshots(page, name);
  });

  const analyst = await pageOf("demo_analyst");
  await analyst.addInitScript(() => localStorage.setItem("vatn.language", "zh"));
  await tour(analyst, async (name, first) => {
    if (first) await screenshots(analyst, `zh-${name}`);
  });
});
