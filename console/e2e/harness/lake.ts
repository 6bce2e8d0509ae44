import { type ChildProcess, execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { createInterface } from "node:readline";
import { promisify } from "node:util";

const BINARY = resolve(process.env.VATN_BIN ?? join(import.meta.dirname, "../../../target/debug/vatn"));

/** A real server on a lake of its own. */
export class Lake {
  /** Holds the lake, and any files that a test wants beside it. */
  readonly folder = mkdtempSync(join(tmpdir(), "vatn-console-"));
  url = "";
  /** The administrator's. */
  token = "";
  log = "";
  private server?: ChildProcess;
  private readonly lakeFlags = ["--lake", join(this.folder, "lake")];

  /** Serves the lake, after a `stop` on the same port. With `demo`, it first builds the sample. */
  async start({ demo = false, flags = [] as string[] } = {}): Promise<void> {
    const consoleDir = process.env.VATN_CONSOLE_DIR;
    const server = spawn(
      BINARY,
      [
        ...this.lakeFlags,
        ...(demo ? ["demo", "--serve"] : ["serve"]),
        ...[
          "--listen",
          this.url ? new URL(this.url).host : "127.0.0.1:0",
          "--pg-listen",
          "off",
          "--flight-listen",
          "off",
        ],
        ...["--shutdown-grace", "1s"],
        ...(consoleDir ? ["--console-dir", resolve(consoleDir)] : []),
        ...flags,
      ],
      { stdio: ["ignore", "pipe", "pipe"] },
    );
    this.server = server;
    server.stderr.on("data", (text) => (this.log += text));
    await once(server, "spawn");
    for await (const line of createInterface(server.stdout)) {
      this.url = /^http +(http\S+)$/.exec(line)?.[1] ?? this.url;
      this.token = /^(?:token +|console .*#token=)(vatn_\S+)$/.exec(line)?.[1] ?? this.token;
      if (line === "ready") return;
    }
    throw new Error(`${BINARY} ended before it was ready:\n${this.log}`);
  }

  async stop(): Promise<void> {
    const { server } = this;
    if (server?.pid && server.exitCode === null && server.signalCode === null) {
      server.kill("SIGTERM");
      await once(server, "exit");
    }
  }

  async remove(): Promise<void> {
    await this.stop();
    rmSync(this.folder, { recursive: true, force: true, maxRetries: 3 });
  }

  /** Runs SQL, by default as the administrator, and gives the last statement's rows. */
  async sql(sql: string, params?: unknown[], token = this.token): Promise<Record<string, unknown>[]> {
    const response = await fetch(`${this.url}/api/v1/sql`, {
      method: "POST",
      headers: { Authorization: `Bearer ${token}` },
      body: JSON.stringify({ sql, params }),
    });
    if (!response.ok) throw new Error(`${sql}\n${await response.text()}`);
    return response.json();
  }

  /** The first cell of a query. */
  async value(sql: string, params?: unknown[]): Promise<unknown> {
    return Object.values((await this.sql(sql, params))[0] ?? {})[0];
  }

  /** Runs the command line on the lake, and gives its output. */
  async vatn(...args: string[]): Promise<string> {
    return (await promisify(execFile)(BINARY, [...this.lakeFlags, ...args])).stdout;
  }

  async tokenFor(user: string): Promise<string> {
    return /vatn_\S+/.exec(await this.vatn("token", "create", user))![0];
  }
}
