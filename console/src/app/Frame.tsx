import { Link, Outlet, useLocation } from "@tanstack/react-router";
import { PanelLeftClose, PanelLeftOpen, Search, TriangleAlert } from "lucide-react";
import { useEffect, useState } from "react";
import { draftsAtRisk, expired, online, useDraft, useLogin, useStore } from "../api";
import { words } from "../i18n";
import { Confirmations, cx, IconButton, Kbd, Menu, MOD_KEY, Spinner, useNarrowerThan } from "../ui";
import { useCommands } from "./commands";
import css from "./Frame.module.css";
import { Logo } from "./Logo";
import { t } from "./messages";
import { NAVIGATION } from "./navigation";
import { Palette } from "./Palette";
import { ExpiredDialog } from "./SignIn";

/** What is around every page. */
export function Frame() {
  const [searching, setSearching] = useState(false);
  useEffect(() => {
    const toggle = (event: KeyboardEvent) => {
      if (event.key !== "k" || !(MOD_KEY === "Ctrl" ? event.ctrlKey : event.metaKey)) return;
      event.preventDefault();
      setSearching(!document.querySelector("dialog[open]"));
    };
    addEventListener("keydown", toggle);
    return () => removeEventListener("keydown", toggle);
  }, []);
  return (
    <div className={css.frame}>
      <Sidebar onSearch={() => setSearching(true)} />
      <main id="page" tabIndex={-1} className={css.main}>
        <Banners />
        <Outlet />
      </main>
      {searching && <Palette onClose={() => setSearching(false)} />}
      <Confirmations />
      {useStore(expired) && <ExpiredDialog />}
    </div>
  );
}

function Banners() {
  const [connected, atRisk] = [useStore(online), useStore(draftsAtRisk)];
  return (
    <>
      {!connected && (
        <div role="alert" className={css.banner}>
          <Spinner />
          {t.offline}
        </div>
      )}
      {atRisk && (
        <div role="alert" className={css.banner}>
          <TriangleAlert size={15} />
          {t.draftsAtRisk}
        </div>
      )}
    </>
  );
}

function Sidebar({ onSearch }: { onSearch: () => void }) {
  const { user } = useLogin();
  const commands = useCommands();
  const [collapsed, setCollapsed] = useDraft("sidebar.collapsed", false);
  const cramped = useNarrowerThan(1000);
  const narrow = collapsed || cramped;
  const current = useLocation({ select: ({ pathname }) => `/${pathname.split("/")[1]}` });
  const text = narrow ? "sr-only" : css.text;
  return (
    <nav aria-label={t.navigation} data-tips-beside className={cx(css.sidebar, narrow && css.narrow)}>
      <button type="button" className={css.skip} onClick={() => document.getElementById("page")?.focus()}>
        {t.skip}
      </button>
      <div className={css.brand}>
        <Logo />
        <span className={text}>vatn</span>
      </div>
      <button
        type="button"
        className={cx(css.item, css.search)}
        data-tip={narrow ? words.search : undefined}
        onClick={onSearch}
      >
        <Search size={15} />
        <span className={text}>{t.palette.title}</span>
        {!narrow && <Kbd>{MOD_KEY} K</Kbd>}
      </button>
      <div className={css.areas}>
        {NAVIGATION.map(({ label, areas }) => (
          <div key={label ?? ""} role="group" aria-label={label} className={css.group}>
            {label && !narrow && (
              <span aria-hidden className={css.heading}>
                {label}
              </span>
            )}
            {areas.map(({ label, icon: Icon, to, also }) => (
              <Link
                key={to}
                to={to}
                className={css.item}
                aria-current={current === to || current === also ? "page" : undefined}
                data-tip={narrow ? label : undefined}
              >
                <Icon />
                <span className={text}>{label}</span>
              </Link>
            ))}
          </div>
        ))}
      </div>
      <div className={css.foot}>
        <Menu
          label={t.account(user)}
          items={commands}
          variant="ghost"
          placement="top-start"
          className={css.account}
        >
          <span aria-hidden className={css.avatar}>
            {[...user][0]}
          </span>
          <span className="sr-only">{t.account(user)}</span>
          {!narrow && (
            <span aria-hidden className={css.text}>
              {user}
            </span>
          )}
        </Menu>
        {!cramped && (
          <IconButton
            icon={collapsed ? PanelLeftOpen : PanelLeftClose}
            label={collapsed ? t.expand : t.collapse}
            onClick={() => setCollapsed(!collapsed)}
          />
        )}
      </div>
    </nav>
  );
}
