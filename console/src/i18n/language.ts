export type Language = "en" | "zh";

const KEY = "vatn.language";

function chosen(): Language {
  if (typeof window === "undefined") return "en";
  const wanted = localStorage.getItem(KEY) ?? navigator.language;
  return wanted.startsWith("zh") ? "zh" : "en";
}

/** Fixed while the page lives, so that texts are plain values that any module can read. */
export const language = chosen();

/** For `Intl` and the `lang` attribute. */
export const locale = language === "zh" ? "zh-CN" : "en";

export function setLanguage(next: Language): void {
  localStorage.setItem(KEY, next);
  location.reload();
}

/**
 * An area's texts in the page's language. Each is a string, a function that makes one, or a group of those.
 * The Chinese texts must have the shape of the English ones.
 */
export function messages<T extends object>(en: T, zh: NoInfer<T>): T {
  return language === "zh" ? zh : en;
}
