// A list of cards that keeps a verdict from landing on a card which has just moved under the pointer.

import { fillCard, makeCard } from "./cards.js";
import { syncChildren, toast } from "./common.js";

const HOLD_MS = 10_000; // the order holds still for this long after the pointer last moved over the list
const SETTLE_MS = 1000; // a card takes no click for this long after it has moved
const MOVED_PX = 60;
const MAX_ADDED = 20; // cards, while the order holds still

export class CardList {
  #element; #options; #pointedMs = -Infinity; #isPointedAt = false;

  constructor(element, options) {
    this.#element = element;
    this.#options = options;
    element.addEventListener("pointermove", () => this.#notePointer());
    element.addEventListener("pointerdown", ({ pointerType }) => pointerType !== "mouse" && this.#notePointer());
    element.addEventListener("pointerleave", ({ pointerType }) => pointerType === "mouse" && this.release());
    element.addEventListener("click", (event) => this.#checkClick(event), { capture: true });
  }

  /** Lets the next `show` put the cards in order. */
  release() {
    this.#isPointedAt = false;
  }

  /** Shows incidents in this order. While the list is pointed at, its cards stay, and new ones go to the end. */
  show(incidents, isGone = () => false) {
    const before = new Map([...this.#element.children].map((card) => [card, card.getBoundingClientRect().top]));
    const isHeld = this.#isPointedAt && performance.now() - this.#pointedMs < HOLD_MS;
    const held = isHeld ? [...before.keys()].map((card) => card.incident).filter((incident) => !isGone(incident)) : [];
    const all = new Map([...held, ...incidents].map((incident) => [incident.id, incident]));
    const cards = syncChildren(this.#element, [...all.keys()].slice(0, incidents.length + MAX_ADDED), makeCard);
    for (const card of cards) fillCard(card, all.get(card.key), this.#options);
    const moved = cards.filter((card) => !(Math.abs(card.getBoundingClientRect().top - before.get(card)) < MOVED_PX));
    if (before.size) moved.forEach(pauseButtons);
    return cards;
  }

  #notePointer() {
    this.#isPointedAt = true;
    this.#pointedMs = performance.now();
  }

  /** A key acts on the card that has the focus, so only a pointer can be misled. */
  #checkClick(event) {
    const { movedMs = -Infinity } = event.target.closest(".card") ?? {};
    const wasAimed = this.#pointedMs > movedMs && performance.now() - movedMs >= SETTLE_MS;
    if (wasAimed || !event.detail || !event.target.matches(".actions button")) return;
    event.stopPropagation();
    this.#notePointer();
    toast("That card has just moved. Check it, and choose again.");
  }
}

function pauseButtons(card) {
  const setPaused = (isPaused) => card.querySelectorAll(".actions button").forEach((button) => (button.ariaDisabled = isPaused));
  setPaused(true);
  clearTimeout(card.timer);
  Object.assign(card, { movedMs: performance.now(), timer: setTimeout(setPaused, SETTLE_MS + 20, null) });
}
