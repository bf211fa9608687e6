ANSWERS = [
    "reset your password from the sign in page",
    "invoices are sent on the first day of each month",
    "you can cancel a plan at any time under billing",
    "we ship to most countries",
    "refunds reach your card in five working days after we receive the parcel",
    "change your email under account settings",
    "support is open on weekdays",
    "track a parcel with the link in your order email",
    "team plans include ten seats and one shared invoice",
    "delete your account from the privacy page",
]

QUESTIONS = [
    "i forgot my password",
    "where is my parcel",
    "how do i cancel my plan before the next invoice",
    "when is support open",
    "refunds",
]
