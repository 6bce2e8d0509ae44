import { useNavigate } from "@tanstack/react-router";
import { Search } from "lucide-react";
import { type KeyboardEvent, useId, useState } from "react";
import { errorMessage, Kbd, Modal, Spinner, useDebounced } from "../ui";
import { useCommands } from "./commands";
import { type Finding, useFindings } from "./findings";
import { t } from "./messages";
import { NAVIGATION } from "./navigation";
import css from "./Palette.module.css";

type Choice = Omit<Finding, "target"> & { onSelect: () => void };

const reveal = (element: HTMLElement | null) => element?.scrollIntoView({ block: "nearest" });

/** Finds anything by name, and runs the console's own commands. */
export function Palette({ onClose }: { onClose: () => void }) {
  const id = useId();
  const navigate = useNavigate();
  const [typed, setTyped] = useState("");
  const [wanted, setWanted] = useState(0);
  const text = typed.trim();
  const settled = useDebounced(text, 150);
  const { findings, searching, error } = useFindings(text && settled);
  const busy = searching || settled !== text;

  const fits = ({ label }: { label: string }) => label.toLowerCase().includes(text.toLowerCase());
  const pages = NAVIGATION.flatMap(({ areas }) => areas).filter(fits);
  const places: Finding[] = [
    ...pages.map(({ label, icon, to }) => ({ group: t.palette.pages, label, icon, target: { to } })),
    // Enter must not open what matched the text before this one.
    ...findings.filter((found) => !busy || fits(found)),
  ];
  const choices: Choice[] = [
    ...places.map(({ target, ...found }) => ({ ...found, onSelect: () => void navigate(target) })),
    ...useCommands()
      .filter(fits)
      .map(({ label, icon = Search, onSelect }) => ({ group: t.palette.commands, label, icon, onSelect })),
  ];
  const active = Math.min(wanted, choices.length - 1);

  const choose = (choice?: Choice) => {
    if (!choice) return;
    onClose();
    choice.onSelect();
  };
  const onKeyDown = (event: KeyboardEvent) => {
    const step = { ArrowDown: 1, ArrowUp: -1, Enter: 0 }[event.key];
    // While Chinese is being composed, these keys belong to the input method.
    if (step === undefined || event.nativeEvent.isComposing) return;
    event.preventDefault();
    if (step === 0) choose(choices[active]);
    else if (choices.length) setWanted((active + step + choices.length) % choices.length);
  };

  return (
    <Modal light aria-label={t.palette.title} className={css.palette} onClose={onClose}>
      <div className={css.search}>
        {busy ? <Spinner size={16} /> : <Search />}
        <input
          role="combobox"
          aria-label={t.palette.title}
          aria-expanded={choices.length > 0}
          aria-controls={id}
          aria-activedescendant={active < 0 ? undefined : `${id}-${active}`}
          placeholder={t.palette.placeholder}
          spellCheck={false}
          value={typed}
          onChange={(event) => {
            setTyped(event.target.value);
            setWanted(0);
          }}
          onKeyDown={onKeyDown}
        />
      </div>
      <div
        id={id}
        role="listbox"
        aria-label={t.palette.results}
        aria-busy={busy}
        hidden={!choices.length}
        className={css.list}
      >
        {[...new Set(choices.map(({ group }) => group))].map((group) => (
          <div key={group} role="group" aria-label={group}>
            <div aria-hidden className={css.heading}>
              {group}
            </div>
            {choices.map(
              ({ icon: Icon, ...choice }, place) =>
                choice.group === group && (
                  <div
                    key={place}
                    id={`${id}-${place}`}
                    ref={place === active ? reveal : undefined}
                    role="option"
                    aria-selected={place === active}
                    className={css.option}
                    onPointerMove={() => setWanted(place)}
                    onClick={() => choose(choices[place])}
                  >
                    <Icon />
                    <span className={css.label}>{choice.label}</span>
                    <span className={css.detail}>{choice.detail}</span>
                    <span className={css.kind}>{choice.kind}</span>
                  </div>
                ),
            )}
          </div>
        ))}
      </div>
      {(Boolean(error) || !choices.length) && (
        <p role="status" className={css.status}>
          {error ? errorMessage(error) : busy ? t.palette.searching : t.palette.none}
        </p>
      )}
      <div className={css.keys}>
        <Kbd>↑</Kbd>
        <Kbd>↓</Kbd>
        <span>{t.palette.move}</span>
        <Kbd>Enter</Kbd>
        <span>{t.palette.open}</span>
        <Kbd>Esc</Kbd>
        <span>{t.palette.close}</span>
      </div>
    </Modal>
  );
}
