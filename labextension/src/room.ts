/** A workshop's room. The server extension talks to it: see `tdtutor/server/room.py`. */

import { Dialog, Notification, showDialog } from "@jupyterlab/apputils";
import { Widget } from "@lumino/widgets";
import { type Course, complain } from "./course";
import { element } from "./dom";

type AddCommand = (id: string, label: string, run: () => unknown, listed?: boolean) => void;

export function addRoom(course: Course, addCommand: AddCommand, open: (path: string) => unknown) {
  const ask = () => course.post<{ name: string; terms: string }>("room", { do: "ask" });
  const act = async (request: object) => {
    await course.post("room", request);
    await course.refresh();
  };

  let notice = "";
  const openOffer = async () => {
    Notification.dismiss(notice || "none");
    await open((await course.post<{ path: string }>("room", { do: "open" })).path);
  };
  let announced = "";
  course.changed.connect(() => {
    const { id, offer } = course.status.room;
    if (id === announced || (id && !offer)) return;
    announced = id;
    if (notice) Notification.dismiss(notice);
    if (!id) return;
    const callback = () => void openOffer().catch(complain("It did not open."));
    notice = Notification.info(`The lead offers: ${offer}`, {
      autoClose: 30_000,
      actions: [{ label: "Open", callback, displayType: "accent" }],
    });
  });

  addCommand("join-room", "Join a Room", async () => {
    const { name, terms } = await ask();
    const answers = { address: "", name };
    let refusal = "";
    while (await joinDialog(answers, terms, refusal)) {
      try {
        return await act({ do: "join", ...answers });
      } catch (error) {
        refusal = (error as Error).message;
      }
    }
  });
  addCommand("leave-room", "Leave the Room", () => act({ do: "leave" }));
  addCommand("raise-hand", "Raise or Lower My Hand", () => act({ do: "hand" }), false);
  addCommand("open-offer", "Open the Lead's Offer", openOffer, false);
  const showTerms = async () => {
    const body = form(element("p", "", (await ask()).terms));
    await showDialog({ title: "What is sent", body, buttons: [Dialog.okButton()] });
  };
  addCommand("room-terms", "Show What Is Sent", showTerms, false);
}

/** Writes into `answers`, so that a second try starts from the first. */
async function joinDialog(
  answers: Record<"address" | "name", string>,
  terms: string,
  refusal: string,
) {
  const field = (key: keyof typeof answers, label: string) => {
    const input = element("input", "jp-mod-styled");
    input.value = answers[key];
    input.spellcheck = false;
    input.addEventListener("input", () => {
      answers[key] = input.value;
    });
    return element("label", "", label, input);
  };
  const alert = element("p", "", refusal);
  alert.role = "alert";
  const { button } = await showDialog({
    title: "Join a room",
    body: form(
      field("address", "The address, from the lead"),
      field("name", "Your name"),
      element("p", "", terms),
      alert,
    ),
    buttons: [Dialog.cancelButton(), Dialog.okButton({ label: "Join" })],
    focusNodeSelector: "input",
  });
  return button.accept;
}

function form(...children: HTMLElement[]): Widget {
  return new Widget({ node: element("div", "tdtutor-room-form", ...children) });
}
