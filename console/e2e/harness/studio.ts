import { expect, type Locator, type Page } from "@playwright/test";

export const palette = (page: Page, name: string) =>
  page.getByRole("region", { name: "Steps to add" }).getByRole("button", { name, exact: true });
export const step = (page: Page, name: string) =>
  page.locator(".react-flow__node").filter({ has: page.getByText(name, { exact: true }) });
export const form = (page: Page) => page.getByRole("region", { name: "Step settings" });
export const output = (page: Page) => page.getByRole("region", { name: "Output" });
export const choose = (within: Locator, label: string, option: string) =>
  within.getByLabel(label, { exact: true }).selectOption({ label: option });

export async function drop(page: Page, name: string, x: number, y: number): Promise<void> {
  await palette(page, name).dragTo(page.locator(".react-flow__pane"), { targetPosition: { x, y } });
}

export async function join(page: Page, from: string, to: string, port = 0): Promise<void> {
  await step(page, from).locator(".source").dragTo(step(page, to).locator(".target").nth(port), { steps: 4 });
}

export async function saveAs(page: Page, name: string): Promise<void> {
  await page.getByRole("dialog").getByLabel("Job name").fill(name);
  await page.keyboard.press("Enter");
  await expect(page.getByRole("heading", { level: 1 })).toHaveText(name);
  await expect(page.getByText("Saved as a job")).toBeVisible();
}

export async function run(page: Page): Promise<void> {
  await page.getByRole("button", { name: "Run", exact: true }).click();
  await expect(output(page).getByText("Succeeded")).toBeVisible();
}
