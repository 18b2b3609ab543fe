/** What on-call must know while PostgreSQL does not answer. */
export const DATABASE_DOWN = {
  text: "PostgreSQL is not answering.",
  safe: "Nothing is lost: what was committed stays, work waits where it is, and no job spends an attempt. Your app cannot publish meanwhile.",
  next: "Check the database and the network on the way to it. Do not restart the workers: they resume by themselves.",
} as const;

/** For a server that answers, and refuses the login or a right. */
export const CHECK_LOGIN =
  "Check the database's name, the user, the password and the user's rights, as DATABASE_URL or your pool gives them.";
