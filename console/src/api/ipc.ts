import { ApiError } from "./error";

const RECORD_BATCH = 3;

/** Where a field of a flatbuffer table lies, or 0 if it has its default. */
function field(view: DataView, table: number, index: number): number {
  const vtable = table - view.getInt32(table, true);
  const slot = 4 + 2 * index;
  const offset = slot < view.getUint16(vtable, true) ? view.getUint16(vtable + slot, true) : 0;
  return offset && table + offset;
}

function int64(view: DataView, at: number): number {
  return at && Number(view.getBigInt64(at, true));
}

/**
 * Gathers an Arrow IPC stream as it arrives. It follows the messages' frames to count the rows, and to tell
 * the stream's end from a break and from the server's mark of a failure.
 */
export class IpcStream {
  rows = 0;
  private buffer = new Uint8Array(1 << 14);
  private length = 0;
  /** The end of the last whole message. */
  private framed = 0;
  private schemaEnd = 0;
  private state: "open" | "ended" | "failed" = "open";

  push(chunk: Uint8Array): void {
    if (this.length + chunk.length > this.buffer.length) {
      const grown = new Uint8Array(Math.max(2 * this.buffer.length, this.length + chunk.length));
      grown.set(this.buffer.subarray(0, this.length));
      this.buffer = grown;
    }
    this.buffer.set(chunk, this.length);
    this.length += chunk.length;
    while (this.state === "open" && this.frame());
  }

  private frame(): boolean {
    const view = new DataView(this.buffer.buffer, this.framed, this.length - this.framed);
    if (view.byteLength < 8) return false;
    const size = view.getInt32(4, true);
    if (size <= 0) this.state = size === 0 ? "ended" : "failed";
    if (size <= 0 || view.byteLength < 8 + size) return false;
    const message = 8 + view.getUint32(8, true);
    const end = 8 + size + int64(view, field(view, message, 3));
    if (view.byteLength < end) return false;
    const [type, header] = [field(view, message, 1), field(view, message, 2)];
    if (type && view.getUint8(type) === RECORD_BATCH) {
      this.rows += int64(view, field(view, header + view.getUint32(header, true), 0));
    }
    this.framed += end;
    this.schemaEnd ||= end;
    return true;
  }

  get ended(): boolean {
    return this.state === "ended";
  }

  /** The whole messages so far. */
  get bytes(): Uint8Array {
    return this.buffer.subarray(0, this.framed);
  }

  /** The whole messages so far, of which only the schema is then kept. */
  drain(): Uint8Array {
    const bytes = this.bytes.slice();
    this.buffer.copyWithin(this.schemaEnd, this.framed, this.length);
    this.length -= this.framed - this.schemaEnd;
    this.framed = this.schemaEnd;
    return bytes;
  }

  /** The error that follows the rows, once all has been pushed. */
  get failure(): ApiError | null {
    if (this.state !== "failed") return null;
    return ApiError.parse(new TextDecoder().decode(this.buffer.subarray(this.framed + 8, this.length)), 500);
  }
}
