/** A shared document is anybody's JSON. Each reader gives a value of its type whatever it gets, or else its default. */

export type Reader<T> = (value: unknown) => T;

export const text: Reader<string> = (value) => (typeof value === "string" ? value : "");
export const flag: Reader<boolean> = (value) => value === true;
export const number: Reader<number> = (value) => (Number.isFinite(value) ? Number(value) : 0);

/** The first choice is the default. */
export function oneOf<const T extends string>(choices: readonly [T, ...T[]]): Reader<T> {
  return (value) => choices.find((choice) => choice === value) ?? choices[0];
}

export function list<T>(item: Reader<T>): Reader<T[]> {
  return (value) => (Array.isArray(value) ? value.map(item) : []);
}

export function fieldOf(value: unknown, name: string): unknown {
  return typeof value === "object" && value !== null ? (value as Record<string, unknown>)[name] : undefined;
}

export function shape<T>(fields: { [Name in keyof T]: Reader<T[Name]> }): Reader<T> {
  const readers = Object.entries<Reader<unknown>>(fields);
  return (value) =>
    Object.fromEntries(readers.map(([name, read]) => [name, read(fieldOf(value, name))])) as T;
}

/** Undefined for text that is not JSON. */
export function parseJson(body: string): unknown {
  try {
    return JSON.parse(body);
  } catch {
    return undefined;
  }
}
