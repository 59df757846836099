// A photo's two masks, as lists of brush strokes in the store, and as images for the server.
//
// In the store, a mask is the keys under its prefix: one for each stroke, in order of time, and the flag of its kind.
import { computeHash, createElement } from "./dom.js";

/** By the name of `Stylizer`'s parameter. `colors` are those of the exported image, inside and outside the tint. */
export const MASK_KINDS = {
  mask: { flag: "inverted", tint: "255 40 110", colors: ["#000", "#fff"], stem: "mask" },
  detail_mask: { flag: "skipsFaces", tint: "0 220 255", colors: ["#fff", "#000"], stem: "detail" },
};
const BRUSH_PROFILE = [[0.5, 1], [0.62, 0.45], [0.8, 0.1], [1, 0]]; // alpha by radius

export const getMaskPrefix = (contentId, kind) => `mask/${contentId}/${kind ? `${kind}/` : ""}`;

export function readMask(values, content, kind) {
  const [prefix, { flag }] = [getMaskPrefix(content.id, kind), MASK_KINDS[kind]];
  const strokes = Object.keys(values).filter((key) => key.startsWith(prefix) && key !== prefix + flag).sort().map((key) => values[key]);
  const mask = { strokes, [flag]: prefix + flag in values };
  if (kind === "detail_mask" && !mask.skipsFaces) mask.faces = content.faces;
  return mask;
}

/** Draws a stroke from its point `firstIndex` on. Points and `size` are fractions of the image. */
export function drawStroke(context, kind, { inverted = false }, { brush, size, points }, firstIndex = 0) {
  const { width, height } = context.canvas;
  const radius = (size * Math.sqrt(width * height)) / 2;
  const gradient = context.createRadialGradient(0, 0, 0, 0, 0, radius);
  for (const [offset, alpha] of BRUSH_PROFILE) gradient.addColorStop(offset, `rgb(${MASK_KINDS[kind].tint} / ${alpha})`);
  Object.assign(context, { fillStyle: gradient, globalCompositeOperation: brush === inverted ? "destination-out" : "source-over" });
  for (let index = firstIndex; index < points.length; index++) {
    const [[x0, y0], [x1, y1]] = [points[index - 1] ?? points[0], points[index]];
    const stepCount = Math.ceil(Math.hypot((x1 - x0) * width, (y1 - y0) * height) / (radius / 4)) || 1;
    for (let step = 1; step <= stepCount; step++) {
      context.setTransform(1, 0, 0, 1, (x0 + ((x1 - x0) * step) / stepCount) * width, (y0 + ((y1 - y0) * step) / stepCount) * height);
      context.fillRect(-radius, -radius, 2 * radius, 2 * radius);
    }
  }
  context.resetTransform();
}

/** Draws the server's face mask into the alpha channel. */
function drawFaces(context, { size: [height, width], pixels }) {
  const [canvas, image] = [createElement("canvas", { width, height }), new ImageData(width, height)];
  [...atob(pixels)].forEach((byte, index) => (image.data[4 * index + 3] = byte.charCodeAt(0)));
  canvas.getContext("2d").putImageData(image, 0, 0);
  context.drawImage(canvas, 0, 0, context.canvas.width, context.canvas.height);
}

function fillCanvas(context, color, globalCompositeOperation) {
  Object.assign(context, { fillStyle: color, globalCompositeOperation });
  context.fillRect(0, 0, context.canvas.width, context.canvas.height);
}

/** Resizes `canvas` to the preview, and tints what stays a photo, or what keeps its detail. */
export function drawMask(canvas, kind, mask, { previewSize: [height, width] }) {
  const context = Object.assign(canvas, { width, height }).getContext("2d", { willReadFrequently: true });
  if (mask.faces) drawFaces(context, mask.faces);
  fillCanvas(context, `rgb(${MASK_KINDS[kind].tint})`, mask.inverted ? "source-over" : "source-in");
  for (const stroke of mask.strokes) drawStroke(context, kind, mask, stroke);
  return context;
}

/** Returns the mask as an upload, or null if it is empty. Its name has a hash, so a command never reads an older file. */
export function exportMask(kind, mask, content) {
  if (!mask.strokes.length && !mask.inverted) return null;
  const { colors, stem } = MASK_KINDS[kind];
  const id = `${stem}-${computeHash(JSON.stringify([...content.previewSize.toReversed(), mask]))}`;
  return {
    id,
    name: `${id}.png`,
    get blob() {
      const context = drawMask(createElement("canvas"), kind, mask, content);
      fillCanvas(context, colors[0], "source-in");
      fillCanvas(context, colors[1], "destination-over");
      return new Promise((resolve) => context.canvas.toBlob(resolve));
    },
  };
}
