"""The model-written conversations of the prefill benchmark: chats of three turns, half of them with a call."""

from scripted_ollama import Turn

READ = "read_text_file"

CHATS = {
    "seen": [
        [
            Turn(
                "What is on my shopping list in /srv/home/shopping.txt?",
                "Milk, eggs and rye bread.",
                (READ, {"path": "/srv/home/shopping.txt"}),
            ),
            Turn(
                "What could I cook with those?",
                "French toast would use all three: soak the bread in eggs and milk, and fry it.",
            ),
            Turn(
                "Save that idea to /srv/home/dinner.txt.",
                "I saved it.",
                ("write_file", {"path": "/srv/home/dinner.txt", "content": "French toast"}),
            ),
        ],
        [
            Turn(
                "What time is it in Tokyo?",
                "It is 17:25 on Tuesday in Tokyo.",
                ("get_current_time", {"timezone": "Asia/Tokyo"}),
            ),
            Turn("Is that too late to call an office?", "It is close to the end of the working day, so call soon."),
            Turn("Thanks, I will do that.", "You are welcome."),
        ],
        [
            Turn("Hello! Can you help me plan my week?", "Of course. What do you have to get done?"),
            Turn(
                "First, when does the term end? See https://school.example/term",
                "It ends on 9 July.",
                ("fetch", {"url": "https://school.example/term"}),
            ),
            Turn("So when can we leave for the coast?", "Any day from 10 July."),
        ],
        [
            Turn(
                "List the files in /srv/home/bills",
                "There is one file, gas.txt.",
                ("list_directory", {"path": "/srv/home/bills"}),
            ),
            Turn("What does it say?", "84 euros are due on 3 March.", (READ, {"path": "/srv/home/bills/gas.txt"})),
            Turn("Is that a lot for a small flat?", "It is about average for a winter month."),
        ],
        [
            Turn(
                "Summarize https://library.example/news for me.",
                "The library has opened a branch in Elm Street.",
                ("fetch", {"url": "https://library.example/news"}),
            ),
            Turn(
                "Would a child of six enjoy going there?",
                "Probably. Most branches have a children's corner and story hours.",
            ),
            Turn(
                "Good. Draft a short invitation for her friend.",
                "Dear Mia, shall we visit the new library together on Saturday?",
            ),
        ],
        [
            Turn(
                "I can't find my soup recipe. It is somewhere under /srv/home.",
                "It is /srv/home/recipes/soup.txt.",
                ("search_files", {"path": "/srv/home", "pattern": "soup"}),
            ),
            Turn(
                "Read it to me, please.",
                "Lentil soup: simmer for 35 minutes.",
                (READ, {"path": "/srv/home/recipes/soup.txt"}),
            ),
            Turn(
                "Can I use a pressure cooker instead?", "Yes. About ten minutes under pressure is enough for lentils."
            ),
        ],
        [
            Turn(
                "My sister lives in Sydney. Convert 14:40 Berlin time to hers.",
                "That is 23:40 in Sydney.",
                (
                    "convert_time",
                    {"source_timezone": "Europe/Berlin", "time": "14:40", "target_timezone": "Australia/Sydney"},
                ),
            ),
            Turn(
                "That is rather late. What would you suggest?",
                "Call at nine in the morning, which is early evening for her.",
            ),
            Turn("All right, nine it is.", "Enjoy the call."),
        ],
        [
            Turn(
                "Which hotel did we book? It should be in /srv/home/trip.txt.",
                "The Miradouro, in Lisbon.",
                (READ, {"path": "/srv/home/trip.txt"}),
            ),
            Turn("What is the weather usually like there in May?", "Mild and mostly sunny, at around 22 degrees."),
            Turn(
                "Rename the file to lisbon.txt.",
                "It is now lisbon.txt.",
                ("move_file", {"source": "/srv/home/trip.txt", "destination": "/srv/home/lisbon.txt"}),
            ),
        ],
    ],
    "unseen": [
        [
            Turn(
                "When do they collect the paper? The council has it on https://bins.example/dates",
                "Paper is collected on Thursday.",
                ("fetch", {"url": "https://bins.example/dates"}),
            ),
            Turn("Do pizza boxes count as paper?", "Clean ones do. Greasy ones belong with the general waste."),
            Turn(
                "Write a reminder to /srv/home/bins.txt.",
                "The reminder is saved.",
                ("write_file", {"path": "/srv/home/bins.txt", "content": "Paper goes out on Wednesday night."}),
            ),
        ],
        [
            Turn(
                "How much do we owe for gas? The bill is /srv/home/bills/gas.txt.",
                "84 euros, due on 3 March.",
                (READ, {"path": "/srv/home/bills/gas.txt"}),
            ),
            Turn("What is a third of that?", "28 euros."),
            Turn("Word it as a polite message to my two flatmates.", "Hello both, your share of the gas is 28 euros."),
        ],
        [
            Turn(
                "What is the current time in Vancouver?",
                "It is 17:25 in Vancouver.",
                ("get_current_time", {"timezone": "America/Vancouver"}),
            ),
            Turn("Would my uncle be back from work by then?", "Perhaps not yet. An hour later would be safer."),
            Turn("Fine, I will try after dinner.", "That sounds sensible."),
        ],
        [
            Turn(
                "Which recipes are in the folder /srv/home/recipes?",
                "There is one, soup.txt.",
                ("list_directory", {"path": "/srv/home/recipes"}),
            ),
            Turn("Only one? Suggest another that is cheap.", "A bean stew with carrots and onions costs very little."),
            Turn(
                "How long is https://pool.example/hours open? We could eat afterwards.",
                "The pool closes at 21:00.",
                ("fetch", {"url": "https://pool.example/hours"}),
            ),
        ],
    ],
}

# Precedes the measurement where the model is always loaded.
WARM_UP = [
    Turn(
        "What is the wifi password? Look in /srv/home/wifi.txt.",
        "It is tulip-4471.",
        (READ, {"path": "/srv/home/wifi.txt"}),
    )
]
