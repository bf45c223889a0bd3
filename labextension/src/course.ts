/** The workspace, as the server extension in `tdtutor/server/` reports it. */

import { Notification } from "@jupyterlab/apputils";
import { URLExt } from "@jupyterlab/coreutils";
import { ServerConnection } from "@jupyterlab/services";
import { Poll } from "@lumino/polling";
import { Signal } from "@lumino/signaling";

export interface Bookmark {
  copy: string;
  passed: string[];
  answered: string[];
  everything: boolean;
  place: string;
}

export interface Status {
  panel: string;
  overview: string;
  isNew: boolean;
  update: string;
  /** What a workshop's lead offers: its id, and its title while the room answers. */
  room: { id: string; offer: string };
  notebooks: Record<string, { copy: string; isLesson: boolean; isOutdated: boolean }>;
  bookmarks: Record<string, Bookmark>;
}

export class Course {
  status: Status = {
    panel: "",
    overview: "",
    isNew: false,
    update: "",
    room: { id: "", offer: "" },
    notebooks: {},
    bookmarks: {},
  };
  readonly changed = new Signal<this, void>(this);
  /** Resolves after the first reply, or the first failure. */
  readonly ready: Promise<void>;
  private asked = 0;
  private answered = 0;
  /** This page's bookmarks. A status that was asked for up to `lastStale` may not hold one yet. */
  private readonly sent = new Map<string, { bookmark: Bookmark; lastStale: number }>();
  private saving: Promise<unknown> = Promise.resolve();

  constructor(private readonly server: ServerConnection.ISettings) {
    this.ready = this.refresh().catch(console.warn);
    // A hidden tab goes on asking, since its unsaved edits may need rescuing.
    new Poll({
      factory: () => this.refresh(),
      frequency: { interval: 750, backoff: true, max: 10_000 },
      standby: "never",
    });
  }

  async refresh(): Promise<void> {
    const turn = ++this.asked;
    const status = await this.request<Status>("status", {});
    if (turn < this.answered) return;
    this.answered = turn;
    for (const [path, { bookmark, lastStale }] of this.sent) {
      if (turn <= lastStale) status.bookmarks[path] = bookmark;
    }
    if (JSON.stringify(status) !== JSON.stringify(this.status)) {
      this.status = status;
      this.changed.emit();
    }
  }

  /** The lesson may be opened again before the server has stored it. */
  saveBookmark(path: string, bookmark: Bookmark): void {
    const entry = { bookmark, lastStale: Infinity };
    this.sent.set(path, entry);
    this.status.bookmarks[path] = bookmark;
    const send = async () => {
      await this.post("bookmark", { path, bookmark });
      entry.lastStale = this.asked;
    };
    this.saving = this.saving.then(send).catch(console.warn);
  }

  post<Reply>(route: string, body: object): Promise<Reply> {
    return this.request(route, { method: "POST", body: JSON.stringify(body) });
  }

  private async request<Reply>(route: string, init: RequestInit): Promise<Reply> {
    const url = URLExt.join(this.server.baseUrl, "tdtutor", route);
    const response = await ServerConnection.makeRequest(url, init, this.server);
    if (!response.ok) throw await ServerConnection.ResponseError.create(response);
    return response.json();
  }
}

/** A handler for a rejected promise, which tells the learner what failed and why. */
export function complain(what: string): (error: Error) => void {
  return (error) => void Notification.error(`${what} ${error.message}`, { autoClose: false });
}
