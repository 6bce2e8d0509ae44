/** The most rows that a grid is given. Browsers cannot scroll through many more. */
export const MOST_ROWS = 500_000;
