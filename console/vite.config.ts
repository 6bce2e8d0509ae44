import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { gzipSync } from "node:zlib";
import react from "@vitejs/plugin-react";
import { defineConfig, type Plugin } from "vite";

/** Writes `X.gz` beside each script and style, which the server sends to browsers that take it. */
function gzipSiblings(): Plugin {
  return {
    name: "gzip-siblings",
    writeBundle({ dir = "dist" }, bundle) {
      for (const name of Object.keys(bundle).filter((name) => /\.(js|css|svg)$/.test(name))) {
        const path = join(dir, name);
        writeFileSync(`${path}.gz`, gzipSync(readFileSync(path)));
      }
    },
  };
}

export default defineConfig({
  plugins: [react(), gzipSiblings()],
  // The server replaces this text with each response's nonce.
  html: { cspNonce: "VATN_NONCE" },
  build: {
    // The content policy allows no fonts or scripts in data: URLs.
    assetsInlineLimit: 0,
    reportCompressedSize: false,
    chunkSizeWarningLimit: 800,
    // Libraries carry directives for React's compiler and servers, which mean nothing in a bundle.
    rolldownOptions: {
      onLog: (level, log, report) => log.code !== "MODULE_LEVEL_DIRECTIVE" && report(level, log),
    },
  },
  server: { proxy: { "^/(api/|health$|metrics$)": process.env.VATN_URL ?? "http://127.0.0.1:8181" } },
});
