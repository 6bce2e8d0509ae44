import { expect, type Locator, type Page } from "@playwright/test";

/** The dialog or drawer that is on top. */
export const dialog = (page: Page): Locator => page.getByRole("dialog").last();

export const button = (within: Page | Locator, name: string | RegExp): Locator =>
  within.getByRole("button", { name, exact: true });

/** The rows of the table with this label that hold a text. */
export const row = (page: Page, table: string, text: string | RegExp): Locator =>
  page.getByRole("table", { name: table, exact: true }).getByRole("row").filter({ hasText: text });

/** Sets the top dialog's fields by their labels. True and false are for checkboxes. */
export async function fill(page: Page, fields: Record<string, string | boolean>): Promise<void> {
  for (const [label, value] of Object.entries(fields)) {
    if (typeof value === "boolean") {
      await dialog(page).getByRole("checkbox", { name: label }).setChecked(value);
      continue;
    }
    const field = dialog(page).getByLabel(label, { exact: true });
    if (await field.evaluate((element) => element.tagName === "SELECT")) await field.selectOption(value);
    else await field.fill(value);
  }
}

/** Presses a button of the top dialog, and waits for that to close. */
export async function submit(page: Page, name: string | RegExp): Promise<void> {
  const pressed = await button(dialog(page), name).elementHandle();
  await button(dialog(page), name).click();
  await expect.poll(() => pressed?.evaluate((element) => element.isConnected)).toBe(false);
}
