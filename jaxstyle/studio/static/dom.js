// Helpers that every module uses.
export const $ = (selector, root = document) => root.querySelector(selector);
export const $$ = (selector, root = document) => [...root.querySelectorAll(selector)];
export const createElement = (tag, properties) => Object.assign(document.createElement(tag), properties);
export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
export const roundTo = (value, digits) => Number(value.toFixed(digits));
export const isEqual = (first, second) => JSON.stringify(first) === JSON.stringify(second);
export const filterEntries = (object, predicate) => Object.fromEntries(Object.entries(object).filter(([key, value]) => predicate(key, value)));

// Not `crypto.randomUUID`, which a page served over plain HTTP to another device does not have.
export const createRandomId = () => Array.from(crypto.getRandomValues(new Uint32Array(4)), (n) => n.toString(36)).join("");

export function computeHash(text) {
  let hash = 0;
  for (const character of text) hash = (hash * 131 + character.codePointAt(0)) % 78364164031;
  return hash.toString(36);
}

export function saveFile(data, name) {
  // With any other type, a browser adds an extension to a name that has none.
  const blob = new Blob([data], { type: "application/octet-stream" });
  const link = createElement("a", { href: URL.createObjectURL(blob), download: name });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}
