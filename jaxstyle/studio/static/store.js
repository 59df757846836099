// Everything that the user has set, as a flat map of JSON values with an undo history. Both survive a reload.
//
// Each tab has its own settings, but all share the masks. Every brush stroke is a key of its own in localStorage, and a
// tab writes only the keys that it changes, so it cannot overwrite another tab's strokes.
import { filterEntries, isEqual } from "./dom.js";
import { clearError, showError, UserError } from "./status.js";

const COMMIT_DELAY_MS = 350; // after the last key press or wheel event
const MAX_HISTORY_LENGTH = 200;

export const isMaskKey = (key) => key.startsWith("mask/");
// A removed upload is deleted from the browser at once, so only the page that removed it can undo that.
const isTransientKey = (key) => key.startsWith("removed/");

/** A null in `change` deletes that key. */
export const applyChange = (values, change) => filterEntries({ ...values, ...change }, (_, value) => value !== null);

/** Returns the change that deletes the keys that start with `prefix`. */
export const deleteKeys = (values, prefix) =>
  Object.fromEntries(Object.keys(values).filter((key) => key.startsWith(prefix)).map((key) => [key, null]));

function computeChange(from, to) {
  const keys = Object.keys({ ...from, ...to }).filter((key) => !isEqual(from[key], to[key]));
  return Object.fromEntries(keys.map((key) => [key, to[key] ?? null]));
}

export class Store extends EventTarget {
  /** Whether a gesture is in progress. All its changes are one step in the history. */
  isMoving = false;
  #committed;
  #unsavedMasks = {};
  #timer;

  constructor(defaults) {
    super();
    // A new tab starts from the settings of whichever tab changed last.
    const settings = JSON.parse(sessionStorage.state ?? localStorage.state ?? "{}");
    const masks = Object.keys(localStorage).filter(isMaskKey).map((key) => [key, JSON.parse(localStorage[key])]);
    this.history = JSON.parse(sessionStorage.history ?? '{"undo": [], "redo": []}');
    this.values = this.#committed = applyChange(defaults, { ...settings, ...Object.fromEntries(masks) });
    addEventListener("storage", ({ key, newValue }) => {
      if (!key || !isMaskKey(key)) return;
      const change = { [key]: JSON.parse(newValue) };
      [this.values, this.#committed] = [applyChange(this.values, change), applyChange(this.#committed, change)];
      this.notifyListeners();
    });
    addEventListener("pagehide", () => this.isMoving && this.commitChange());
  }

  addListener(listener) {
    this.addEventListener("change", () => listener(this.values));
  }

  notifyListeners() {
    this.dispatchEvent(new Event("change"));
  }

  /** Applies one change of a gesture. */
  stageChange(change) {
    clearTimeout(this.#timer);
    this.values = applyChange(this.values, change);
    this.isMoving = true;
    this.notifyListeners();
  }

  /** Ends a gesture that has no release event. */
  scheduleCommit() {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.commitChange(), COMMIT_DELAY_MS);
  }

  commitChange(change = {}) {
    const inverse = computeChange(applyChange(this.values, change), this.#committed);
    if (Object.keys(inverse).length) this.history = { undo: [...this.history.undo, inverse].slice(-MAX_HISTORY_LENGTH), redo: [] };
    this.saveValues(change);
  }

  /** `direction` is "undo" or "redo". */
  stepHistory(direction) {
    if (this.isMoving) this.commitChange();
    const change = this.history[direction].pop();
    if (!change) return;
    this.history[direction === "undo" ? "redo" : "undo"].push(computeChange(applyChange(this.values, change), this.values));
    this.saveValues(change);
  }

  /** Commits without a step in the history. Returns whether the browser stored the values. */
  saveValues(change = {}) {
    clearTimeout(this.#timer);
    this.values = applyChange(this.values, change);
    Object.assign(this.#unsavedMasks, filterEntries(computeChange(this.#committed, this.values), isMaskKey));
    this.#committed = this.values;
    this.isMoving = false;
    clearError();
    this.notifyListeners();
    try {
      for (const [key, value] of Object.entries(this.#unsavedMasks).sort((a, b) => Boolean(a[1]) - Boolean(b[1]))) {
        if (value === null) localStorage.removeItem(key); // first, which makes room
        else localStorage[key] = JSON.stringify(value);
        delete this.#unsavedMasks[key];
      }
      sessionStorage.state = localStorage.state = JSON.stringify(filterEntries(this.values, (key) => !isMaskKey(key) && !isTransientKey(key)));
      sessionStorage.history = JSON.stringify(this.history);
      clearError("storage");
      return true;
    } catch {
      showError(new UserError("The browser has no room for this change, so a reload would lose it. Remove a photo or clear a mask."), "storage");
      return false;
    }
  }
}
