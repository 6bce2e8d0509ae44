/** A volume's files, which the server lists flat, as folders. */

export interface VolumeFile {
  path: string;
  size: number;
  content_type: string;
  modified_at: string;
}

export interface Listing {
  files: VolumeFile[];
  next: string | null;
}

export interface Item {
  name: string;
  /** A folder's ends in a slash. */
  path: string;
  /** Undefined for a folder. */
  file?: VolumeFile;
}

/** What one page shows of the folder `prefix`, and where to go on so as to pass over the rest of a folder in it. */
export function readPage(prefix: string, { files, next }: Listing): { items: Item[]; after: string | null } {
  const items: Item[] = [];
  for (const file of files) {
    const [name = "", ...below] = file.path.slice(prefix.length).split("/");
    const path = below.length ? `${prefix}${name}/` : file.path;
    if (items.at(-1)?.path !== path) items.push(below.length ? { name, path } : { name, path, file });
  }
  const last = items.at(-1);
  return { items, after: next && last && !last.file ? `${last.path}\u{10ffff}` : next };
}

const READERS: [RegExp, string][] = [
  [/\.(csv|tsv)$/, "read_csv"],
  [/\.(json|jsonl|ndjson)$/, "read_json"],
  [/\.parquet$/, "read_parquet"],
  [/\.avro$/, "read_avro"],
  [/\.orc$/, "read_orc"],
  [/\.xml$/, "read_xml"],
  [/\.(xlsx?|ods)$/, "read_excel"],
  [/\.log$/, "read_log"],
];

/** The table function that reads a file of this name, if there is one. */
export function readerOf(name: string): string | undefined {
  const plain = name.toLowerCase().replace(/\.(gz|zst|bz2)$/, "");
  return READERS.find(([ending]) => ending.test(plain))?.[1];
}
