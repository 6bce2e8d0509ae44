/** What the signed-in user may do. Pages use it to choose what to offer; the server still judges each statement. */
import { useMemo } from "react";
import { useLogin } from "./login";
import { joinName, splitName } from "./names";
import { useRows } from "./queries";

/** Something that privileges are granted on. */
export interface Securable {
  /** As `system.grants` has it: "lake", "namespace", "table", "job group" and so on. */
  type: string;
  /** As SQL spells it. */
  name: string;
}

export const LAKE: Securable = { type: "lake", name: "lake" };

/** What follows `ON`. */
export function onClause({ type, name }: Securable): string {
  if (type === "lake") return "LAKE";
  return `${type === "namespace" ? "DATABASE" : type.toUpperCase()} ${joinName(splitName(name))}`;
}

/** The same for all spellings of an object. Tables and views share their names. */
export function objectKey({ type, name }: Securable): string {
  return JSON.stringify([type === "view" ? "table" : type, splitName(name.trim())]);
}

/** Tells whether the user has an owner's rights on an object. */
export function useOwned(): (object: Securable) => boolean {
  const { admin } = useLogin();
  const { data } = useRows<Securable>(
    admin ? null : "SELECT object_type AS type, object_name AS name FROM system.objects WHERE is_owned",
  );
  return useMemo(() => {
    const owned = new Set(data?.map(objectKey));
    return (object) => admin || owned.has(objectKey(object));
  }, [admin, data]);
}

/** A line of `EXPLAIN ACCESS`. */
export interface Verdict {
  subject: string;
  access: string;
  reason: string;
}

/** Tells whether the user has a privilege on an object. Until that is known, they have none. */
export function useMay(object: Securable | null): (privilege: string) => boolean {
  const { admin } = useLogin();
  const { data } = useRows<Verdict>(admin || !object ? null : `EXPLAIN ACCESS ON ${onClause(object)}`);
  return (privilege) =>
    admin || (data ?? []).some((line) => line.subject === privilege && line.access === "allowed");
}
