import { type Canvas, type Kind, parseCanvas } from "./canvas";

/** For tests: a canvas from each step's id, which is also its name, its kind, its settings and its inputs. */
export function sketch(
  steps: [id: string, kind: Kind, settings: object, ...inputs: string[]][],
  job = {},
): Canvas {
  const written = steps.map(([id, kind, settings, ...inputs], place) => ({
    id,
    name: id,
    kind,
    settings,
    inputs,
    y: 96 * place,
  }));
  const document = parseCanvas(JSON.stringify({ format: 1, steps: written, job }));
  if (!document) throw new Error("the steps make no canvas");
  return document.canvas;
}
