# Gates a model's export. Copy this file to .github/workflows/, and set SCRIPT, LIMITS and GATES.
name: Model

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read
  actions: read  # To download the run of main.

defaults:
  run:
    shell: bash  # Named, so that a command's failure is not lost in a pipe.

env:
  SCRIPT: export_my_model.py
  LIMITS: --max-size 25MB --max-fallbacks 2 --min-sqnr 30
  # Latency is left out, since the two runs come from different machines.
  GATES: fallback,partitions,size,memory,accuracy

jobs:
  export:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      # The requirements must name ExecuTorch, and the place from which you install passlight.
      - run: pip install -r requirements.txt

      - name: Trace the export
        id: trace
        run: PASSLIGHT_VERBOSE=1,numerics PASSLIGHT_DIR=runs/new python "$SCRIPT"

      # It also runs after the script has failed, and then says why.
      - name: Check the limits
        if: ${{ !cancelled() && steps.trace.outcome != 'skipped' }}
        run: |
          read -ra limits <<< "$LIMITS"
          printf '## Limits\n\n' >> "$GITHUB_STEP_SUMMARY"
          passlight check runs/new "${limits[@]}" --format markdown | tee -a "$GITHUB_STEP_SUMMARY"

      - name: Download the run of main
        id: baseline
        if: ${{ !cancelled() && github.event_name == 'pull_request' && steps.trace.outcome == 'success' }}
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          id=$(gh run list --workflow "$GITHUB_WORKFLOW" --branch main --event push --status success \
            --limit 1 --json databaseId --jq '.[0].databaseId // empty')
          if [[ -z $id ]]; then
            echo "Nothing was compared: main has no successful run yet." | tee -a "$GITHUB_STEP_SUMMARY"
            exit 0
          fi
          # This fails once the artifact has expired. The next push to main makes a new one.
          gh run download "$id" --name passlight-run --dir runs/main
          echo "found=true" >> "$GITHUB_OUTPUT"

      - name: Compare with main
        if: ${{ !cancelled() && steps.baseline.outputs.found == 'true' }}
        run: |
          printf '\n## Changes from main\n\n' >> "$GITHUB_STEP_SUMMARY"
          passlight diff runs/main runs/new --fail-on "$GATES" --format markdown \
            | tee -a "$GITHUB_STEP_SUMMARY"

      # A run holds your model's file paths and source lines, but no weights.
      - name: Keep the run
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: passlight-run
          path: runs/new
          overwrite: true
