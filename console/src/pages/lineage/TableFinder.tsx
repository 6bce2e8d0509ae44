import { useNavigate } from "@tanstack/react-router";
import { useMemo, useState } from "react";
import { SearchInput } from "../../ui";
import { lineageTarget } from "./look";
import { t } from "./messages";
import type { Lake } from "./queries";

const MOST_SUGGESTED = 30;

/** Enter goes to the table that is named, or else to the first that matches. */
export function TableFinder({ lake: { network, relations } }: { lake: Lake }) {
  const navigate = useNavigate();
  const [text, setText] = useState("");
  const names = useMemo(() => [...new Set([...network.keys(), ...relations.keys()])], [network, relations]);
  const matches = names
    .filter((name) => name.toLowerCase().includes(text.trim().toLowerCase()))
    .slice(0, MOST_SUGGESTED);
  return (
    <form
      role="search"
      onSubmit={(event) => {
        event.preventDefault();
        if (text.trim()) void navigate(lineageTarget(names.includes(text) ? text : (matches[0] ?? text)));
      }}
    >
      <SearchInput
        label={t.goTo}
        suggestions={matches}
        value={text}
        onValue={setText}
        style={{ width: 190 }}
      />
    </form>
  );
}
