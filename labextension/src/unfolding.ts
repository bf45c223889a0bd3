/**
 * Hides what follows a cell tagged `pause` or a lesson's `compare`, and covers folded code.
 * It changes only what is drawn: hidden cells still run, and the file stays a plain notebook.
 */

import type { Cell } from "@jupyterlab/cells";
import type { Notebook } from "@jupyterlab/notebook";
import type { Bookmark } from "./course";
import { button, element } from "./dom";
import { showsToggle, TOGGLE } from "./toggles";

export interface Reader {
  readonly bookmark: Bookmark;
  readonly isLesson: boolean;
  remember(change: Partial<Bookmark>): void;
}

/** What the gate says, and its button, for each kind of stop. */
const GATES = {
  text: ["Make your guess first, then press Enter.", "Go on"],
  code: ["The lesson goes on when you answer. Enter takes you to the options.", "Skip and go on"],
  toggle: [
    "The lesson goes on when you have run this and tried a few states. Enter goes to its buttons.",
    "Skip and go on",
  ],
} as const;

export function hasTag(cell: Cell, tag: string): boolean {
  const tags = cell.model.getMetadata("tags");
  return Array.isArray(tags) && tags.includes(tag);
}

function isFolded(cell: Cell): boolean {
  return cell.model.getMetadata("jupyter")?.source_hidden === true;
}

function isPrediction(cell: Cell): boolean {
  const calls = /(^|[^\w.]|tdtutor\.)predict\(/.test(cell.model.sharedModel.getSource());
  return calls && (isFolded(cell) || (hasTag(cell, "pause") && cell.model.type === "code"));
}

export class Unfolding {
  private readonly prompt = element("span", "");
  private readonly onward = button("", () => this.pass(this.waitingAt));
  private readonly gate = element("div", "tdtutor-gate", this.prompt, this.onward);
  private readonly covers = new Map<Cell, HTMLElement>();
  private readonly known = new WeakSet<Cell>();
  /** Cells that the learner has just inserted, which show even right below a pause. */
  private readonly inserted = new WeakSet<Cell>();
  /** Their code, since merging a cell or changing its type makes a new cell that holds it. */
  private readonly predictions = new Set<string>();
  /** As the notebook was opened: a `compare` that the learner types must not hide the rest. */
  private readonly toggles = new WeakSet<Cell>();
  private waitingAt: Cell | undefined;
  /** The index of the last cell that is shown. */
  lastShown = -1;

  constructor(
    private readonly notebook: Notebook,
    private readonly reader: Reader,
  ) {
    notebook.activeCellChanged.connect(() => queueMicrotask(() => this.holdBack()));
    notebook.stateChanged.connect(() => queueMicrotask(() => this.holdBack()));
    // On the window, since Notebook 7 runs its shortcuts before a key reaches the notebook.
    const onKey = (event: KeyboardEvent) => {
      if (notebook.node.contains(event.target as Node)) this.onEnter(event);
    };
    window.addEventListener("keydown", onKey, true);
    notebook.disposed.connect(() => window.removeEventListener("keydown", onKey, true));
  }

  get hasPauses(): boolean {
    return this.notebook.widgets.some((cell) => this.isStop(cell));
  }

  private isStop(cell: Cell): boolean {
    return hasTag(cell, "pause") || (this.reader.isLesson && this.toggles.has(cell));
  }

  draw(): void {
    const { passed, answered, everything } = this.reader.bookmark;
    const cells = this.notebook.widgets;
    for (const cell of cells) if (!this.known.has(cell)) this.meet(cell);
    for (const cell of this.covers.keys()) {
      if (cell.isDisposed || answered.includes(this.keyOf(cell))) this.uncover(cell);
    }
    const isPassed = cells.map((cell) => passed.includes(this.keyOf(cell)));
    // A toggle holds nobody back who has answered a question further on.
    const waits = (cell: Cell, index: number) =>
      this.isStop(cell) &&
      !(hasTag(cell, "pause") ? isPassed[index] : isPassed.includes(true, index));
    this.waitingAt = everything ? undefined : cells.find(waits);
    this.lastShown = this.waitingAt ? cells.indexOf(this.waitingAt) : cells.length - 1;
    while (this.inserted.has(cells[this.lastShown + 1] as Cell)) this.lastShown++;
    cells.forEach((cell, index) => {
      cell.toggleClass("tdtutor-ahead", index > this.lastShown);
    });
    this.notebook.toggleClass("tdtutor-waiting", this.waitingAt !== undefined);
    this.drawGate();
    this.holdBack();
  }

  /** Before format 4.5 a file stores no ids, and JupyterLab makes up new ones at each opening. */
  keyOf(cell: Cell): string {
    const hasIds = (this.notebook.model?.nbformatMinor ?? 0) >= 5;
    return hasIds ? cell.model.id : String(this.notebook.widgets.indexOf(cell));
  }

  private meet(cell: Cell): void {
    this.known.add(cell);
    const source = cell.model.sharedModel.getSource();
    if (this.waitingAt && !source) this.inserted.add(cell);
    if (showsToggle(cell)) this.toggles.add(cell);
    if (isPrediction(cell)) this.predictions.add(source);
    const asks = [...this.predictions].some((prediction) => source.includes(prediction));
    if (asks) {
      this.cover(cell, "A question for you. Run this cell with Shift+Enter.");
    } else if (isFolded(cell) && cell.model.type === "code") {
      const show = button("Show the code", () => {
        this.uncover(cell);
        cell.inputHidden = false;
      });
      this.cover(cell, "This code is folded. Run it with Shift+Enter.", show);
    }
    if (asks || hasTag(cell, "pause") || this.toggles.has(cell)) {
      const observer = new MutationObserver((changes) => this.onOutput(cell, changes));
      observer.observe(cell.node, { childList: true, subtree: true, attributeFilter: ["class"] });
      cell.disposed.connect(() => observer.disconnect());
    }
  }

  private cover(cell: Cell, label: string, ...controls: HTMLElement[]): void {
    const cover = element("div", "tdtutor-cover", element("span", "", label), ...controls);
    this.covers.set(cell, cover);
    cell.addClass("tdtutor-covered");
    void cell.ready.then(() => this.covers.has(cell) && cell.node.prepend(cover));
  }

  private uncover(cell: Cell): void {
    this.covers.get(cell)?.remove();
    this.covers.delete(cell);
    cell.removeClass("tdtutor-covered");
  }

  private drawGate(): void {
    const cell = this.waitingAt;
    if (!cell) {
      this.gate.remove();
    } else if (this.gate.parentNode !== cell.node) {
      const kind = this.toggles.has(cell) ? "toggle" : cell.model.type === "code" ? "code" : "text";
      [this.prompt.textContent, this.onward.textContent] = GATES[kind];
      this.onward.classList.toggle("jp-mod-accept", kind === "text");
      cell.node.append(this.gate);
    }
  }

  private onOutput(cell: Cell, changes: MutationRecord[]): void {
    const { answered, passed } = this.reader.bookmark;
    const key = this.keyOf(cell);
    if (cell.node.querySelector(".tdtutor-answered") && !answered.includes(key)) {
      this.pass(cell, { answered: [...answered, key] });
    } else if (this.toggles.has(cell)) {
      // The learner's hand is on the buttons, so the page and the focus stay where they are.
      if (cell.node.querySelector(".tdtutor-explored") && !passed.includes(key)) {
        this.reader.remember({ passed: [...passed, key] });
      }
    } else if (cell === this.waitingAt && cell === this.notebook.activeCell) {
      if (changes.some(({ type }) => type === "childList")) this.showGate();
    }
  }

  private showGate(): void {
    const toggle = this.waitingAt?.node.querySelector(TOGGLE);
    (toggle ?? this.gate).scrollIntoView({ block: toggle ? "start" : "nearest" });
  }

  private pass(cell: Cell | undefined, more: Partial<Bookmark> = {}): void {
    if (!cell) return;
    const passed = [...new Set([...this.reader.bookmark.passed, this.keyOf(cell)])];
    this.reader.remember({ passed, ...more });
    // Shift+Enter should now run the next cell, and not ask the question again.
    if (cell === this.notebook.activeCell) {
      this.select(this.notebook.activeCellIndex + 1);
      this.notebook.activeCell?.node.scrollIntoView({ block: "nearest" });
    }
  }

  private select(index: number): void {
    this.notebook.mode = "command";
    this.notebook.activeCellIndex = index;
    this.notebook.deselectAll();
    this.notebook.activeCell?.node.focus({ preventScroll: true });
  }

  /** Keep the cursor out of hidden cells, and the editor out of covered ones. */
  private holdBack(): void {
    const { activeCell, activeCellIndex, mode } = this.notebook;
    if (!activeCell) return;
    if (this.waitingAt && activeCellIndex > this.lastShown) {
      this.select(this.lastShown);
      this.showGate();
    } else if (mode === "edit" && this.covers.has(activeCell)) {
      this.select(activeCellIndex);
      activeCell.inputHidden = true;
    }
  }

  /** JupyterLab takes Enter to mean "edit this cell", even on a button. */
  private onEnter(event: KeyboardEvent): void {
    if (event.key !== "Enter" || event.shiftKey || event.ctrlKey || event.metaKey || event.altKey) {
      return;
    }
    const cell = this.notebook.activeCell;
    if (event.target instanceof HTMLButtonElement) {
      event.stopPropagation();
    } else if (cell?.node === event.target && (cell === this.waitingAt || this.covers.has(cell))) {
      const control = cell.node.querySelector<HTMLElement>(".jp-OutputArea :is(button, select)");
      if (this.toggles.has(cell) && !control && !this.covers.has(cell)) return; // to edit it
      event.stopPropagation();
      event.preventDefault();
      if (cell.model.type === "markdown") this.pass(cell);
      else control?.focus();
    }
  }
}
