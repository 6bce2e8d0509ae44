import { join } from "node:path";
import AxeBuilder from "@axe-core/playwright";
import { test as base, type BrowserContext, expect, type Page } from "@playwright/test";
import { Lake } from "./lake";
import { Problems } from "./problems";

export { expect, type Lake, type Page };

interface Fixtures {
  /** `test.use({ demo: true })` starts from the sample lake in place of an empty one. */
  demo: boolean;
  /** Further flags of `vatn serve`. */
  serveFlags: string[];
  /** Each test has its own. */
  lake: Lake;
  problems: Problems;
  /** A page of another browser, signed in as this user, or with none signed out. `page` is the administrator's. */
  pageOf: (user?: string) => Promise<Page>;
}

async function signIn(context: BrowserContext, lake: Lake, token: string): Promise<void> {
  await expect(await context.request.post(`${lake.url}/api/v1/login`, { data: { token } })).toBeOK();
}

export const test = base.extend<Fixtures>({
  demo: [false, { option: true }],
  serveFlags: [[], { option: true }],
  lake: async ({ demo, serveFlags }, use) => {
    const lake = new Lake();
    try {
      await lake.start({ demo, flags: serveFlags });
      await use(lake);
    } finally {
      await lake.remove();
    }
  },
  baseURL: ({ lake }, use) => use(lake.url),
  problems: async ({ lake }, use) => {
    const problems = new Problems();
    await use(problems);
    expect(problems.unexpected, "browser errors").toEqual([]);
    expect(lake.log).not.toContain("panicked");
  },
  context: async ({ context, lake, problems }, use) => {
    problems.watch(context, lake.url);
    await signIn(context, lake, lake.token);
    await use(context);
  },
  pageOf: async ({ browser, lake, problems }, use) => {
    const contexts: BrowserContext[] = [];
    await use(async (user) => {
      const context = await browser.newContext();
      contexts.push(context);
      problems.watch(context, lake.url);
      if (user) await signIn(context, lake, await lake.tokenFor(user));
      return context.newPage();
    });
    for (const context of contexts) await context.close();
  },
});

/** Waits until the page has its heading, and nothing on it is loading. */
export async function settled(page: Page): Promise<void> {
  await expect(page.locator("h1").first()).toBeVisible();
  await expect(page.locator('[aria-busy="true"]')).toHaveCount(0);
}

/** Fails the test, which goes on, for each serious or critical finding of axe. */
export async function expectAccessible(page: Page): Promise<void> {
  await settled(page);
  // The legacy mode needs no second page, and differs only for frames.
  const { violations } = await new AxeBuilder({ page })
    .setLegacyMode()
    .options({ resultTypes: ["violations"] })
    .analyze();
  const findings = violations
    .filter(({ impact }) => impact === "serious" || impact === "critical")
    .flatMap(({ id, nodes }) =>
      nodes.slice(0, 3).map((node) => `${id}: ${node.html.slice(0, 200)}\n${node.failureSummary}`),
    );
  expect.soft(findings, `axe at ${page.url()}`).toEqual([]);
}

/** If `VATN_SCREENSHOTS` names a folder, saves NAME.light.png and NAME.dark.png there. */
export async function screenshots(page: Page, name: string): Promise<void> {
  const folder = process.env.VATN_SCREENSHOTS;
  if (!folder) return;
  await settled(page);
  for (const theme of ["dark", "light"] as const) {
    await showTheme(page, theme);
    await page.screenshot({ path: join(folder, `${name}.${theme}.png`), caret: "initial" });
  }
}

export async function showTheme(page: Page, colorScheme: "light" | "dark"): Promise<void> {
  await page.emulateMedia({ colorScheme });
  await expect(page.locator("html")).toHaveAttribute("data-theme", colorScheme);
}

/** The path of a public data file, such as taxi_trips.csv. Without `VATN_FIXTURES` the test is skipped. */
export function dataFile(name: string): string {
  const folder = process.env.VATN_FIXTURES;
  test.skip(!folder, "VATN_FIXTURES is not set");
  return join(folder!, "data", name);
}
