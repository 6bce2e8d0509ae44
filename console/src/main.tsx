import "./ui/base.css";
import { StrictMode } from "react";
import { createRoot } from "react-dom/client";
import { resumeLogin, signIn } from "./api";
import { App } from "./app/App";
import { locale } from "./i18n";
import { followTheme } from "./ui";

/** Signs in by the cookie, or by a link such as `vatn demo --serve` prints, whose token then leaves the address. */
async function enter(): Promise<void> {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (token === null) return resumeLogin();
  history.replaceState(history.state, "", location.pathname + location.search);
  return signIn({ token });
}

document.documentElement.lang = locale;
followTheme();
// A link that differs from the address only after the # loads no page.
addEventListener("hashchange", () => location.hash.startsWith("#token=") && location.reload());
const root = createRoot(document.getElementById("root") as HTMLElement);
const show = (failure?: unknown) =>
  root.render(
    <StrictMode>
      <App failure={failure} />
    </StrictMode>,
  );
enter().then(() => show(), show);
