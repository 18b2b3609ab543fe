# Plans each pull request, and plans and deploys each push to main. AWS trusts it through OIDC, so it
# holds no key. It does nothing until the repository has its variables: see
# node_modules/onceward/docs/operate/github-actions.md.
name: Deploy

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

# A plan goes stale when another is applied, and a cancelled deploy leaves its lock behind.
concurrency:
  group: deploy-${{ github.ref }}
  cancel-in-progress: false

env:
  AWS_REGION: ${{ vars.AWS_REGION }}
  ONCEWARD_STAGE: production
  STACK: cdktf.out/stacks/my-app-production
  TERRAFORM_VERSION: 1.15.5
  CHECKPOINT_DISABLE: "1"
  TF_IN_AUTOMATION: "1"
  TF_INPUT: "0"

jobs:
  plan:
    # A pull request from a fork gets no token.
    if: vars.AWS_PLAN_ROLE_ARN != '' && !github.event.pull_request.head.repo.fork
    runs-on: ubuntu-latest
    timeout-minutes: 30
    permissions:
      contents: read
      id-token: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-node@v5
        with:
          node-version: 24
      - uses: hashicorp/setup-terraform@v3
        with:
          terraform_version: ${{ env.TERRAFORM_VERSION }}
          terraform_wrapper: false
      - run: npm ci --ignore-scripts
      - run: npm run synth
      - uses: aws-actions/configure-aws-credentials@v5
        with:
          role-to-assume: ${{ vars.AWS_PLAN_ROLE_ARN }}
          aws-region: ${{ env.AWS_REGION }}
      - run: terraform -chdir="$STACK" init
      # The plan role cannot write, so it takes no lock. Terraform refuses to apply a stale plan.
      - run: terraform -chdir="$STACK" plan -lock=false -out=plan
      - if: github.event_name == 'push'
        run: tar --exclude=.terraform -czf plan.tgz "$STACK"
      - if: github.event_name == 'push'
        uses: actions/upload-artifact@v4
        with:
          name: plan
          path: plan.tgz
          retention-days: 3

  deploy:
    if: github.event_name == 'push'
    needs: plan
    runs-on: ubuntu-latest
    timeout-minutes: 235
    # The deploy role trusts this environment alone. Limit it to main, and give it reviewers.
    environment: production
    permissions:
      contents: read
      id-token: write
    steps:
      # The image is built from the same commit that was planned.
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: hashicorp/setup-terraform@v3
        with:
          terraform_version: ${{ env.TERRAFORM_VERSION }}
          terraform_wrapper: false
      - uses: actions/download-artifact@v5
        with:
          name: plan
          path: ${{ runner.temp }}
      - run: tar -xzf "$RUNNER_TEMP/plan.tgz"
      # With architecture: "arm64", this runner can build the image only by emulation.
      - id: image
        run: if grep -q '"linux/arm64"' "$STACK/cdk.tf.json"; then echo arm=true >>"$GITHUB_OUTPUT"; fi
      - if: steps.image.outputs.arm
        uses: docker/setup-qemu-action@v3
        with:
          platforms: arm64
      - uses: aws-actions/configure-aws-credentials@v5
        with:
          role-to-assume: ${{ vars.AWS_DEPLOY_ROLE_ARN }}
          role-duration-seconds: 14400
          aws-region: ${{ env.AWS_REGION }}
      - run: terraform -chdir="$STACK" init
      - run: terraform -chdir="$STACK" apply plan
