// What can be done to a source or a sink. Each asks first, since it reaches outside the server.

import { mayEverywhere } from "../lib/access.js";
import { h } from "../lib/dom.js";
import { action } from "../parts/dialog.js";

/** @import { Sink, Source } from "wire" */
/** @import { Role } from "./types.js" */

const WARNINGS = {
  source: {
    Pause: "It reads nothing until you resume it. Meanwhile no partition of its stream goes idle.",
    Resume: "It reads on from where it stopped.",
    Delete:
      "It forgets how far it has read, and what it set aside. The events that it stored stay.",
  },
  sink: {
    Pause: "It delivers nothing until you resume it. Meanwhile retention keeps all that waits.",
    Resume: "It delivers all that waits.",
    Delete: "It forgets how far it has come. What it delivered stays.",
  },
};
const REPEATS = "Its query was replaced, so that may include old results anew.";

/**
 * @param {Role} role
 * @param {Source | Sink} connector
 */
export function controls(role, connector) {
  const { name, state } = connector;
  const [path, warnings] = [`${role}s/${name}`, WARNINGS[role]];
  const isReplaced = "query_replaced" in connector && connector.query_replaced;
  const verb = state === "paused" || state === "failed" ? "Resume" : "Pause";
  const warning = isReplaced ? `${warnings[verb]} ${REPEATS}` : warnings[verb];
  const skipping = {
    method: "POST",
    path: `${path}/resume?start=latest`,
    warning: "It resumes after the results that are there now, and never delivers those.",
  };
  const edit = { class: "button", href: `#/${path}/edit`, "aria-label": `Edit ${name}` };
  return [
    mayEverywhere("admin") && h("a", edit, "Edit"),
    action(verb, name, { method: "POST", path: `${path}/${verb.toLowerCase()}`, warning }),
    isReplaced && action("Fast-forward", name, skipping),
    action("Delete", name, { method: "DELETE", path, warning: warnings.Delete, leadsTo: "#/" }),
  ];
}
