import { createStore, useStore } from "../api";

export type Theme = "light" | "dark";
export type ThemeChoice = Theme | "system";

const KEY = "vatn.theme";

export const themeChoice = createStore<ThemeChoice>("system");
const theme = createStore<Theme>("light");

export function useTheme(): Theme {
  return useStore(theme);
}

export function setTheme(choice: ThemeChoice): void {
  themeChoice.set(choice);
  localStorage.setItem(KEY, choice);
}

/** Puts the chosen theme, or the system's, on the page, and keeps it there as either changes. */
export function followTheme(): void {
  const dark = matchMedia("(prefers-color-scheme: dark)");
  const apply = () => {
    const choice = themeChoice.get();
    const next = choice !== "system" ? choice : dark.matches ? "dark" : "light";
    document.documentElement.dataset.theme = next;
    theme.set(next);
  };
  const saved = localStorage.getItem(KEY);
  if (saved === "light" || saved === "dark") themeChoice.set(saved);
  dark.addEventListener("change", apply);
  themeChoice.subscribe(apply);
  apply();
}
