export default {
  extends: "stylelint-config-recommended",
  // Rules are grouped by component, not ordered by specificity.
  rules: { "no-descending-specificity": null },
};
