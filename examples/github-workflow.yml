# Copy to .github/workflows/gzsl.yml, and edit the two steps that say so.
# baseline.json holds a few earlier runs: pc-plugins report run-1.json run-2.json run-3.json --json baseline.json
name: GZSL gate
on: [push, pull_request]
permissions:
  contents: read
jobs:
  gate:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Install (edit; requirements.txt should name pc-plugins by its git URL)
        run: pip install -r requirements.txt
      - name: Score the test set (edit; it should write scores.npz)
        run: python evaluate.py
      - name: Compare with calibrated stacking
        run: >
          pc-plugins compare scores.npz --require 'pc>cs' --require 'refine>cs+2'
          --baseline baseline.json
          --markdown "$GITHUB_STEP_SUMMARY" --json report.json --junit junit.xml --html report.html
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: gzsl-report
          path: |
            report.json
            report.html
            junit.xml
