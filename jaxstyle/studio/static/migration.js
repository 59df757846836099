// Reads the former storage format, which kept everything in one JSON value named `settings`.
import { computeHash } from "./dom.js";
import { getMaskPrefix } from "./masks.js";

function convertSettings({ masks = {}, poses = {}, removed, ...values }) {
  for (const [styleId, pose] of Object.entries(poses)) values[`pose/${styleId}`] = pose;
  for (const [contentId, { strokes, inverted }] of Object.entries(masks)) {
    const prefix = getMaskPrefix(contentId, "mask");
    values[`${prefix}inverted`] = inverted || null;
    // Keyed by content, so that the copies of several tabs merge. The keys sort before those of new strokes.
    strokes.forEach((stroke, index) => (values[`${prefix}${String(index).padStart(6, 0)}-${computeHash(JSON.stringify(stroke))}`] = stroke));
  }
  return values;
}

/** Saves the store's first values. This tab's old settings take precedence, and may hold masks that no other has. */
export function migrateSettings(store) {
  const storages = [localStorage, sessionStorage];
  const values = Object.assign({}, ...storages.map((storage) => convertSettings(JSON.parse(storage.settings ?? "{}"))));
  if (store.saveValues(values)) for (const storage of storages) storage.removeItem("settings");
}
