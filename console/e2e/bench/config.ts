import { defineConfig } from "@playwright/test";
import tests from "../../playwright.config";

export default defineConfig(tests, { testDir: ".", testMatch: "steps.ts", outputDir: "../../test-results" });
