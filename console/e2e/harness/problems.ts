import type { BrowserContext } from "@playwright/test";

/** What went wrong in a test's browsers. The test fails on any that it has not allowed. */
export class Problems {
  /** Requests that the API refused with a 4xx, as it does a user's mistake. They fail no test. */
  readonly refusals: string[] = [];
  private readonly seen: string[] = [];
  private readonly allowed: RegExp[] = [];

  allow(pattern: RegExp): void {
    this.allowed.push(pattern);
  }

  get unexpected(): string[] {
    return this.seen.filter((problem) => !this.allowed.some((pattern) => pattern.test(problem)));
  }

  watch(context: BrowserContext, origin: string): void {
    context.on("weberror", (thrown) => this.seen.push(`uncaught: ${thrown.error().stack}`));
    context.on("console", (message) => {
      // Statuses are judged below, where the request is known.
      if (message.type() !== "error" || message.text().includes("responded with a status of")) return;
      this.seen.push(`console: ${message.text()}`);
    });
    context.on("dialog", (dialog) => {
      if (dialog.type() === "beforeunload") return void dialog.accept();
      this.seen.push(`a script opened a dialog: ${dialog.message()}`);
      void dialog.dismiss();
    });
    context.on("request", (request) => {
      if (new URL(request.url()).origin !== origin) this.seen.push(`left the server: ${request.url()}`);
    });
    context.on("response", (response) => {
      const [status, path] = [response.status(), new URL(response.url()).pathname];
      if (status < 400) return;
      const sent = path === "/api/v1/sql" ? (response.request().postData() ?? "") : "";
      // No user wrote a page's own reads, so a mistake in one is the page's.
      const fault =
        status >= 500 || !path.startsWith("/api/") || (status === 400 && sent.includes("/* console */"));
      (fault ? this.seen : this.refusals).push(`${status} ${path} ${sent}`);
    });
  }
}
