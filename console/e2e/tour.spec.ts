import { expect, expectAccessible, type Page, screenshots, settled, showTheme, test } from "./harness";

/** Where each visit starts. It goes on through that page's tabs. */
const STOPS: Record<string, string> = {
  home: "/",
  catalog: "/catalog",
  namespace: "/catalog/demo",
  table: "/catalog/demo/orders/schema",
  volume: "/volumes/demo/landing",
  sql: "/sql",
  reports: "/reports",
  lineage: "/lineage",
  "lineage-graph": "/lineage?table=demo.rides&column=fare",
  load: "/load",
  pipes: "/pipes",
  pipe: "/pipes/demo_order_updates",
  studio: "/studio",
  jobs: "/jobs",
  job: "/jobs/demo_city_days",
  quality: "/quality",
  access: "/access",
  cluster: "/cluster",
};

/** Stops whose first listed document is opened too. */
const OPENED: Record<string, string> = { reports: "/reports/", studio: "/studio/canvas/" };

async function tour(page: Page, look: (name: string, first: boolean) => Promise<void>): Promise<void> {
  const visit = async (name: string, first: boolean) => {
    await settled(page);
    await expect.soft(page.locator('[data-empty="danger"]'), `a failure at ${name}`).toHaveCount(0, { timeout: 1 });
    await expect.soft(page.locator("h1"), name).not.toHaveText("Page not found", { timeout: 1 });
    await look(name, first);
  };
  const only = process.env.VATN_TOUR?.split(",");
  for (const [name, address] of Object.entries(STOPS).filter(([name]) => only?.includes(name) ?? true)) {
    await page.goto(address);
    await visit(name, true);
    const tabs = page.locator("main header nav").filter({ hasNot: page.locator("svg") }).getByRole("link");
    for (let place = 1; place < (await tabs.count()); place++) {
      const tab = tabs.nth(place);
      const href = (await tab.getAttribute("href"))!;
      await tab.click();
      await expect(tab).toHaveAttribute("aria-current", "page");
      await visit(`${name}-${/\w+$/.exec(href)![0]}`, false);
    }
    if (name in OPENED) {
      await page.goto(address);
      await settled(page);
      const link = page.locator(`main a[href^="${OPENED[name]}"]`).first();
      await expect.soft(link, `a document at ${name}`).toBeVisible({ timeout: 1 });
      if (!(await link.count())) continue;
      await page.goto((await link.getAttribute("href"))!);
      await visit(`${name}-open`, true);
    }
  }
}

test.use({ demo: true });

test("every page of the demo loads and is accessible, also in Chinese for a user with few rights", async ({ page, pageOf }) => {
  test.slow();
  await tour(page, async (name, first) => {
    console.log(name, await page.locator("[data-empty] > strong").allInnerTexts(), new Date().toISOString());
    // One page of each area is checked in the dark.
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
