import { createHash } from "node:crypto";
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { join, resolve } from "node:path";
import dockerignore from "@balena/dockerignore";
import { EcrRepository } from "@cdktf/provider-aws/lib/ecr-repository/index.js";
import { DataResource, type ITerraformDependable } from "cdktf";
import { type Context, literal } from "./context.ts";
import { allow, type Statement } from "./iam.ts";

export interface Image {
  readonly uri: string;
  readonly pull: Statement[];
  readonly pushed: ITerraformDependable[];
}

const PLATFORMS = { x86_64: "linux/amd64", arm64: "linux/arm64" };

/** Installed or written by tools, a deploy included: hashing these would change the tag at every run. */
const GENERATED = /^(node_modules|cdktf\.out|\.git|\.tools|\.onceward|\.terraform)$|\.tfstate/;

// A tag that is already there holds this very content, as after a rollback.
const BUILD_AND_PUSH = `set -eu
if aws ecr describe-images --repository-name "$REPOSITORY" --image-ids imageTag="$TAG" >/dev/null 2>&1; then exit 0; fi
docker build --platform "$PLATFORM" --tag "$URL:$TAG" "$DIRECTORY"
aws ecr get-login-password | docker login --username AWS --password-stdin "$(dirname "$URL")"
docker push "$URL:$TAG"`;

function filesIn(root: string, folder = ""): string[] {
  return readdirSync(join(root, folder), { withFileTypes: true }).flatMap((entry) => {
    const path = `${folder}${entry.name}`;
    if (GENERATED.test(entry.name)) return [];
    return entry.isDirectory() ? filesIn(root, `${path}/`) : entry.isFile() ? [path] : [];
  });
}

/** Changes when, and only when, a file that the build can see does. */
function contentHash(directory: string, platform: string): string {
  const rulesFile = join(directory, ".dockerignore");
  const rules = existsSync(rulesFile) ? readFileSync(rulesFile, "utf8") : "";
  const ignored = (dockerignore as unknown as typeof dockerignore.default)({ ignorecase: false });
  const files = ignored.add([rules, "!Dockerfile"].join("\n")).filter(filesIn(directory));
  const hash = createHash("sha256").update(platform);
  for (const file of files.sort()) {
    const content = readFileSync(join(directory, file));
    hash.update(`\0${file}\0${content.length}\0`).update(content);
  }
  return hash.digest("hex").slice(0, 32);
}

const pullFrom = (repositoryArn: string): Statement[] => [
  allow(["ecr:GetAuthorizationToken"], ["*"]),
  allow(
    ["ecr:BatchCheckLayerAvailability", "ecr:BatchGetImage", "ecr:GetDownloadUrlForLayer"],
    [repositoryArn],
  ),
];

function useImage(uri: string): Image {
  const [, account, region, name] =
    /^(\d{12})\.dkr\.ecr\.([a-z0-9-]+)\.amazonaws\.com\/([^:@]+)/.exec(uri) ?? [];
  return {
    uri,
    pull: name ? pullFrom(`arn:aws:ecr:${region}:${account}:repository/${name}`) : [],
    pushed: [],
  };
}

export function createImage({ scope, topology, options }: Context): Image {
  if (options.image) return useImage(options.image);
  const repository = new EcrRepository(scope, "images", {
    name: topology.prefix,
    imageTagMutability: "IMMUTABLE",
    imageScanningConfiguration: { scanOnPush: true },
    forceDelete: !options.production,
  });
  const platform = PLATFORMS[options.architecture];
  const tag = contentHash(options.projectDirectory, platform);
  const uri = `${repository.repositoryUrl}:${tag}`;
  const push = new DataResource(scope, "image", { triggersReplace: { uri } });
  push.addOverride("provisioner.local-exec", {
    command: BUILD_AND_PUSH,
    environment: {
      AWS_REGION: options.region,
      REPOSITORY: repository.name,
      URL: repository.repositoryUrl,
      TAG: tag,
      PLATFORM: platform,
      DIRECTORY: literal(resolve(options.projectDirectory)),
    },
  });
  return { uri, pull: pullFrom(repository.arn), pushed: [push] };
}
