# Tests a pull request in a cell. Copy it to .github/workflows/, and replace OWNER and COMMIT with
# where you get toolcell from.
name: Test
on: pull_request
permissions:
  contents: read
jobs:
  test:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
        with:
          # Otherwise the job's token is left in the checkout's git configuration.
          persist-credentials: false
      - uses: OWNER/toolcell@COMMIT
        env:
          API_KEY: ${{ secrets.API_KEY }}
        with:
          run: |
            make
            make test
          allow-domains: |
            api.example.com
          deny: |
            Read(.env)
            Bash(git push *)
          env: |
            CI
          secrets: |
            API_KEY
