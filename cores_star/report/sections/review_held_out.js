// The accuracy on the held-out images, as a person corrects their labels.
const heldOutPlaces = places.filter(isHeldOut);

function showHeldOutScore(inView) {
  const ofHeldOut = (values, place) => values[data.rows[place] - data.trainingRows];
  const scored = heldOutPlaces.filter((place) => !ofHeldOut(data.heldOut.leaked, place) && decision(place) !== DROP);
  const reviewed = heldOutPlaces.filter((place) => decision(place) !== undefined || data.trusted[place]).length;
  byId("held-out-score").hidden = !(scored.length && (inView || reviewed));
  if (!scored.length) return;
  const right = scored.filter((place) => ofHeldOut(data.heldOut.predicted, place) === (decision(place) ?? data.given[place]));
  const after = reviewed ? `, and ${percent(right.length / scored.length)} after your review of ${about(reviewed)}` : "";
  byId("held-out-score").textContent =
    `Held-out accuracy is ${percent(data.heldOut.before)} on the labels as given${after}. Judge each image yourself: ` +
    "taking the suggestions unseen would let the model correct its own test.";
}
