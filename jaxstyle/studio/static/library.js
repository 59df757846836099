// The galleries of contents ("photo") and styles ("painting"). Uploads stay in IndexedDB until they are removed.
import { deleteResource, uploadImage } from "./api.js";
import { $, $$, createElement, createRandomId } from "./dom.js";
import { getMaskPrefix } from "./masks.js";
import { sanitizeName } from "./request.js";
import { showError, showProgress, UserError } from "./status.js";
import { deleteKeys } from "./store.js";

const ROLES = ["photo", "painting"];

const database = new Promise((resolve, reject) => {
  const request = indexedDB.open("jaxstyle");
  request.onupgradeneeded = () => request.result.createObjectStore("pictures", { keyPath: "id" });
  request.onsuccess = () => resolve(request.result);
  request.onerror = () => reject(request.error);
});

async function runTransaction(method, argument) {
  const transaction = (await database).transaction("pictures", "readwrite");
  const request = transaction.objectStore("pictures")[method](argument);
  return new Promise((resolve, reject) => {
    transaction.oncomplete = () => resolve(request.result);
    transaction.onabort = () => reject(transaction.error);
  });
}

const persistImage = (image) =>
  runTransaction("put", image).catch(() => showError(new UserError(`${image.name}: the browser cannot keep it, so a reload would lose it.`), image.id));

export class Library {
  #entries = new Map();
  #selectionCounts = { photo: 0, painting: 0 }; // so that a slow upload does not replace a later selection

  constructor(setup, store) {
    Object.assign(this, { setup, store });
    for (const role of ROLES) {
      for (const image of setup.galleries[role]) this.#addImage({ ...image, role });
      $(`#${role}-file`).addEventListener("change", ({ target }) => {
        this.#importFiles(role, [...target.files]);
        target.value = "";
      });
      $(`#${role}-remove`).addEventListener("click", () => {
        const { id } = this.getImage(store.values, role);
        store.commitChange({ [`removed/${id}`]: true, [`pose/${id}`]: null, ...deleteKeys(store.values, getMaskPrefix(id)) });
      });
    }
    this.#acceptDrops();
    store.addListener((values) => this.#render(values));
  }

  async loadUploads() {
    const images = await runTransaction("getAll").catch(() => []);
    for (const image of images.sort((a, b) => a.added - b.added)) this.#addImage(image);
  }

  /** Returns the selected image of `role`, or the example if that has been removed. */
  getImage(values, role) {
    const entry = values[`removed/${values[role]}`] ? null : this.#entries.get(values[role]);
    return (entry ?? this.#entries.get(this.setup.example[role])).image;
  }

  #addImage(image) {
    const button = createElement("button", { title: image.name });
    button.append(createElement("img", { src: image.source, alt: image.name, draggable: false }));
    button.addEventListener("click", () => {
      this.#selectionCounts[image.role]++;
      this.store.commitChange({ [image.role]: image.id });
    });
    $(`#${image.role}-gallery .pick`).before(button);
    this.#entries.set(image.id, { image, button });
  }

  #render(values) {
    for (const { image, button } of this.#entries.values()) {
      button.ariaPressed = image === this.getImage(values, image.role);
      if (button.hidden === `removed/${image.id}` in values) continue;
      // A removed image stays in this page's memory only, for Undo.
      button.hidden = !button.hidden;
      if (button.hidden) Promise.all([runTransaction("delete", image.id), deleteResource(`images/${image.id}`)]).catch(showError);
      else persistImage(image);
    }
    for (const role of ROLES) {
      $(`#${role}-name`).textContent = this.getImage(values, role).name;
      $(`#${role}-remove`).hidden = !this.getImage(values, role).blob;
    }
    this.#fetchMissingFaces(this.getImage(values, "photo")).catch(showError);
  }

  /** An upload in the former storage format has no face mask. */
  async #fetchMissingFaces(image) {
    if ("faces" in image) return;
    image.faces = null;
    image.faces = (await uploadImage(image)).faces;
    this.store.notifyListeners();
  }

  async #importFiles(role, files) {
    const errors = [];
    for (const file of files) {
      const [selectionCount, chip] = [++this.#selectionCounts[role], $("#work").cloneNode(true)];
      chip.removeAttribute("id");
      showProgress(chip, { message: `Reading ${file.name}` });
      $("#work").after(chip);
      try {
        const image = { ...(await this.#readFile(file)), role, added: Date.now() };
        await persistImage(image);
        this.#addImage(image);
        this.store.commitChange(selectionCount === this.#selectionCounts[role] ? { [role]: image.id } : {});
      } catch (error) {
        errors.push(error);
      }
      chip.remove();
    }
    if (errors.length > 1) showError(new UserError(`${errors.length} of the ${files.length} files could not be opened.`));
    else if (errors.length) showError(errors[0]);
  }

  async #readFile(file) {
    const [name, { maxUploadBytes }] = [sanitizeName(file.name), this.setup];
    if (file.size > maxUploadBytes) throw new UserError(`${name}: larger than the studio's limit of ${maxUploadBytes / 2 ** 20} MB`);
    // A copy, since the file itself may be moved or edited.
    const bytes = await file.arrayBuffer().catch(() => {
      throw new UserError(`${name}: not a file that can be read. If it is a folder, drop the pictures in it.`);
    });
    const image = { id: createRandomId(), name, blob: new Blob([bytes]) };
    return { ...image, ...(await uploadImage(image)) };
  }

  /** An image dropped or pasted on the Painting section is the style; anywhere else it is the content. */
  #acceptDrops() {
    const findZone = (element) => element?.closest?.("[data-drop]");
    const highlightZone = (zone) => $$("[data-drop]").forEach((other) => other.classList.toggle("dropping", other === zone));
    const importFiles = (zone, files) => this.#importFiles(zone?.dataset.drop ?? "photo", files);
    addEventListener("dragover", (event) => {
      event.preventDefault();
      highlightZone(findZone(event.target));
    });
    addEventListener("dragleave", () => highlightZone(null));
    addEventListener("drop", (event) => {
      event.preventDefault();
      highlightZone(null);
      importFiles(findZone(event.target), [...event.dataTransfer.files]);
    });
    addEventListener("paste", (event) => {
      // Browsers name every pasted image image.png.
      const renameFile = (file) => new File([file], file.name.replace(/^image(?=\.\w+$)/, `pasted-${createRandomId().slice(0, 5)}`));
      importFiles($("[data-drop]:hover") ?? findZone(document.activeElement), [...event.clipboardData.files].map(renameFile));
    });
  }
}
