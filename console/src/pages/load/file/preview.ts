import { keepPreviousData, useQuery } from "@tanstack/react-query";
import { upload } from "../../../api";
import { useDebounced } from "../../../ui";
import type { Column } from "./plan";

const ROWS = 100;
const MOST_FILES = 5;
/** A load guesses from the first MiB. */
const SAMPLE_BYTES = 2 << 20;
/** Of files that cannot be cut, which are sent whole for each preview. */
const MOST_BYTES = 200 << 20;
const HAS_LINES = /\.(csv|tsv|psv|txt|jsonl|ndjson|log)$/i;

export interface Preview {
  format: string;
  columns: Column[];
  rows: (string | null)[][];
  rejects: {
    source: string;
    line: number | null;
    column: string | null;
    reason: string;
    hint: string | null;
    raw: string;
  }[];
}

/** The start of a file of lines, and how many of those are sure to be whole. Any other file is given whole. */
async function sampleOf(file: File): Promise<{ blob: Blob; lines: number }> {
  if (file.size <= SAMPLE_BYTES || !HAS_LINES.test(file.name)) return { blob: file, lines: Infinity };
  const bytes = new Uint8Array(await file.slice(0, SAMPLE_BYTES).arrayBuffer());
  const end = bytes.lastIndexOf(10, -2) + 1 || bytes.lastIndexOf(13, -2) + 1 || bytes.length;
  const lines = bytes.reduce((count, byte) => count + Number(byte === 10), 0);
  // In UTF-16 a line may end with one more byte. And the cut may fall inside a quoted value of several lines.
  return { blob: file.slice(0, end + (bytes[end] === 0 ? end % 2 : 0)), lines: Math.floor(lines / 2) };
}

export function canPreview(files: readonly File[]): boolean {
  const whole = files.slice(0, MOST_FILES).filter(({ name }) => !HAS_LINES.test(name));
  return whole.reduce((sum, { size }) => sum + size, 0) <= MOST_BYTES;
}

export function formOf(parameters: readonly [string, string][], files: readonly [Blob, string][]): FormData {
  const form = new FormData();
  for (const [name, value] of parameters) form.append(name, value);
  for (const [blob, name] of files) form.append("file", blob, name);
  return form;
}

export const identify = (files: readonly File[]): string =>
  JSON.stringify(files.map(({ name, size, lastModified }) => [name, size, lastModified]));

/** What the server finds in the files when it reads them in this way. */
export function usePreview(files: readonly File[], parameters: [string, string][], enabled = true) {
  const asked = JSON.stringify(parameters);
  const settled = useDebounced(asked, 350);
  const query = useQuery({
    queryKey: ["preview", identify(files), settled],
    enabled: enabled && settled === asked && canPreview(files),
    placeholderData: keepPreviousData,
    // Nothing that happens to the lake changes it.
    staleTime: "static",
    async queryFn({ signal }): Promise<Preview> {
      const some = files.slice(0, MOST_FILES);
      const samples = await Promise.all(
        some.map(async (file) => ({ name: file.name, ...(await sampleOf(file)) })),
      );
      const form = formOf(
        JSON.parse(settled) as [string, string][],
        samples.map(({ blob, name }) => [blob, name]),
      );
      const preview = await upload<Preview>(`/api/v1/load?preview=${ROWS}`, form, { signal });
      const linesOf = (source: string) => samples.find(({ name }) => name === source)?.lines ?? Infinity;
      return {
        ...preview,
        rejects: preview.rejects.filter(({ source, line }) => (line ?? 0) <= linesOf(source)),
      };
    },
  });
  return { data: query.data, error: query.error, isBusy: settled !== asked || query.isFetching };
}
