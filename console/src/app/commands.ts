import { Languages, LogOut, Monitor, Moon, Sun } from "lucide-react";
import { signOut, useStore } from "../api";
import { language, setLanguage } from "../i18n";
import { type MenuItem, setTheme, themeChoice, toast } from "../ui";
import { t } from "./messages";

const THEMES = [
  ["light", Sun],
  ["dark", Moon],
  ["system", Monitor],
] as const;

/** What the account's menu and the palette both offer. */
export function useCommands(): MenuItem[] {
  const chosen = useStore(themeChoice);
  return [
    ...THEMES.map(([theme, icon]) => ({
      label: t.themes[theme],
      icon,
      checked: theme === chosen,
      onSelect: () => setTheme(theme),
    })),
    { ...OTHER_LANGUAGE, divided: true },
    { label: t.signOut, icon: LogOut, divided: true, onSelect: () => void signOut().catch(toast.error) },
  ];
}

/** Named in that language, for the reader who needs it. */
export const OTHER_LANGUAGE = {
  label: language === "zh" ? "English" : "简体中文",
  icon: Languages,
  onSelect: () => setLanguage(language === "zh" ? "en" : "zh"),
};
