// What the spot check's answers say of all labels. The sums are those of cores_star/labels/spot_check.py.
const WORTH_A_LOOK = 0.2;
const spot = data.spotCheck;
const sum = (values) => values.reduce((total, value) => total + value, 0);
const sigmoid = (logOdds) => 1 / (1 + Math.exp(-Math.max(-30, Math.min(logOdds, 30))));
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const about = (count) => Math.round(count).toLocaleString();
let recalibration; // once there are answers

const spotPlaces = () => (spot?.rows ?? []).map((row) => placeOfRow.get(row)).filter((place) => !isUnseen(place));
const isJudged = (place) => !isHeldOut(place) && data.given[place] !== UNLABELLED && !data.trusted[place];

const reviewedLabels = () => decidedPlaces().filter((place) => isJudged(place) && decision(place) !== undefined);

// Only up to the first image that is left open: whoever skips the right labels would make all seem wrong.
function spotAnswers() {
  const drawn = spotPlaces();
  const open = drawn.findIndex((place) => decision(place) === undefined);
  return drawn.slice(0, open < 0 ? undefined : open).filter((place) => decision(place) !== DROP);
}

function score(place) {
  if (!recalibration || data.trusted[place]) return data.scores[place];
  return sigmoid(recalibration.slope * data.logOdds[place] + recalibration.offset);
}

const isWorthALook = (place) => isJudged(place) && decision(place) === undefined && score(place) >= WORTH_A_LOOK;

function estimate(answers) {
  const probability = (entry, logOdds) => sigmoid(spot.slopes[entry] * logOdds + spot.offsets[entry]);
  const likelihood = (entry, place) => Math.abs((decision(place) === data.given[place]) - probability(entry, data.logOdds[place]));
  const logWeights = spot.log_priors.map((prior, entry) => prior + sum(answers.map((place) => Math.log(likelihood(entry, place)))));
  const most = Math.max(...logWeights);
  const weights = logWeights.map((value) => Math.exp(value - most));
  const mean = (values) => sum(values.map((value, entry) => value * weights[entry])) / sum(weights);

  const counts = new Map(spot.counts);
  const reviewed = reviewedLabels();
  for (const place of reviewed) counts.set(data.logOdds[place], counts.get(data.logOdds[place]) - 1);
  const over = (term) => weights.map((_, entry) => sum([...counts].map(([logOdds, count]) => count * term(probability(entry, logOdds)))));
  const expected = over((p) => p);
  const [remaining, chance] = [mean(expected), spot.deviations * Math.sqrt(mean(over((p) => p * (1 - p))))];
  const order = [...expected.keys()].sort((a, b) => expected[a] - expected[b]);
  function margin(share) {
    let left = share * sum(weights);
    return Math.hypot(expected[order.find((entry) => (left -= weights[entry]) <= 0)] - remaining, chance);
  }
  const found = reviewed.filter((place) => ![DROP, data.given[place]].includes(decision(place))).length;
  const [low, high] = [Math.max(remaining - margin(spot.tail), 0), remaining + margin(1 - spot.tail)];
  return { slope: mean(spot.slopes), offset: mean(spot.offsets), remaining, low, high, found };
}

function showHeadline() {
  const reviewed = reviewedLabels();
  const expected = data.expectedWrong - sum(reviewed.map((place) => (spot ? data.scores[place] : data.flagged[place])));
  const count = about(recalibration?.remaining ?? Math.max(expected, 0));
  const text = `About ${count} ${count === "1" ? "label is" : "labels are"} ${reviewed.length ? "still " : ""}probably wrong`;
  for (const holder of document.querySelectorAll(".headline")) holder.textContent = text;
  const range = byId("wrong-range");
  if (recalibration) range.textContent = `likely ${about(recalibration.low)} to ${about(recalibration.high)}, by your spot check`;
  else range.textContent = reviewed.length ? "" : range.dataset.first;
}

function showEstimate() {
  if (!spot) return;
  const [answers, drawn] = [spotAnswers(), spotPlaces()];
  const open = drawn.filter((place) => decision(place) === undefined).length;
  recalibration = answers.length ? estimate(answers) : undefined;
  byId("spot-check").hidden = !open;
  byId("spot-check").textContent = answers.length ? `Answer the other ${open}` : "Start a spot check";
  const skipped = drawn.findIndex((place) => decision(place) === undefined);
  const waiting = skipped < 0 ? 0 : drawn.slice(skipped).filter((place) => decision(place) !== undefined).length;
  byId("waiting").textContent = waiting && listKind() === "spot" ? `Card ${skipped + 1} has no answer, so the ${waiting} after it do not count yet.` : "";
  if (!recalibration) {
    byId("estimate").textContent = `Check ${drawn.length} labels from all over the ranking, each in turn, to learn how many are wrong and when to stop.`;
    return;
  }
  const { remaining, low, high, found } = recalibration;
  const share = (count) => percent((found + count) / spot.labels);
  const worth = places.filter(isWorthALook);
  const next = worth.length
    ? `The ${about(worth.length)} under “Worth reviewing” hold about ${about(sum(worth.map(score)))} of them. Stop there: of the rest, fewer than one in five is wrong.`
    : "You can stop: of the rest, fewer than one in five is wrong.";
  byId("estimate").textContent =
    `By ${answers.length} answers, ${share(remaining)} of the labels were wrong (likely ${share(low)} to ${share(high)}). ` +
    `About ${about(remaining)} wrong ones remain (${about(low)} to ${about(high)}). ${next}`;
}
