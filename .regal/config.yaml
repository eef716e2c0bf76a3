project:
  roots: [rego]
rules:
  # The tests share helpers that ask for a decision.
  performance:
    with-outside-test-context:
      ignore:
        files: ["*_test.rego"]
  style:
    external-reference:
      ignore:
        files: ["*_test.rego"]
  # A team's files add to Remit's packages from a folder of their own.
  idiomatic:
    directory-package-mismatch:
      exclude-test-suffix: true
      ignore:
        files: ["examples/**"]
